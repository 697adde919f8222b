// The classes from which a program derives its plugins and their creators, and what their methods are given.
#pragma once

#include <deque>

#include "support.h"

namespace nvinfer1 {

class PluginField {
 public:
  PluginField(const char *fieldName = nullptr, const void *fieldData = nullptr,
              PluginFieldType fieldType = PluginFieldType::kUNKNOWN, int32_t fieldLength = 0) noexcept
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}
  const char *name;
  const void *data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
#if NV_TENSORRT_MAJOR >= 10 && __cplusplus >= 201402L  // before which it would be no aggregate
  int32_t nbFields{};
  const PluginField *fields{};
#else
  int32_t nbFields;
  const PluginField *fields;
#endif
};

// ---- Shapes ----

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min, max, opt;
};

class IDimensionExpr {
 public:
  explicit IDimensionExpr(const stoker_trt_expression *expression) : stokerExpression(expression) {}
  bool isConstant() const noexcept { return stokerExpression->is_constant; }
  stoker_tensorrt::Size getConstantValue() const noexcept {
    return static_cast<stoker_tensorrt::Size>(isConstant() ? stokerExpression->value : -1);
  }
  bool isSizeTensor() const noexcept { return stokerExpression->is_size_tensor; }

  const stoker_trt_expression *const stokerExpression;
};

class IExprBuilder {
 public:
  explicit IExprBuilder(stoker_trt_expressions *builder) : builder_(builder) {}
  const IDimensionExpr *constant(int64_t value) noexcept { return stokerWrap(stoker_trt_constant(builder_, value)); }
  const IDimensionExpr *operation(DimensionOperation op, const IDimensionExpr &first,
                                  const IDimensionExpr &second) noexcept {
    return stokerWrap(
        stoker_trt_operation(builder_, static_cast<int32_t>(op), first.stokerExpression, second.stokerExpression));
  }
  const IDimensionExpr *declareSizeTensor(int32_t output, const IDimensionExpr &,
                                          const IDimensionExpr &upper) noexcept {
    return stokerWrap(stoker_trt_size_tensor(builder_, output, upper.stokerExpression));
  }
  const IDimensionExpr *stokerWrap(const stoker_trt_expression *expression) {
    if (expression) made_.emplace_back(expression);
    return expression ? &made_.back() : nullptr;
  }

 private:
  stoker_trt_expressions *builder_;
  std::deque<IDimensionExpr> made_;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr *d[Dims::MAX_DIMS];
};

// ---- V2 ----

#if NV_TENSORRT_MAJOR == 7
using PluginOutputs = void **;
#else
using PluginOutputs = void *const *;
#endif

// Its top byte tells the interfaces apart.
#define STOKER_TRT_PLUGIN_VERSION(kind)                                           \
  int32_t getTensorRTVersion() const override {                                   \
    return static_cast<int32_t>(PluginVersion::kind) << 24 | NV_TENSORRT_VERSION; \
  }

class IPluginV2 {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char *getPluginType() const = 0;
  virtual const char *getPluginVersion() const = 0;
  virtual const char *getPluginNamespace() const = 0;
  virtual void setPluginNamespace(const char *space) = 0;
  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims *inputs, int32_t inputCount) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims *inputs, int32_t inputCount, const Dims *outputs, int32_t outputCount,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  virtual int32_t enqueue(int32_t batchSize, const void *const *inputs, PluginOutputs outputs, void *workspace,
                          cudaStream_t stream) = 0;
  virtual size_t getSerializationSize() const = 0;
  virtual void serialize(void *buffer) const = 0;
  virtual void destroy() = 0;
  virtual IPluginV2 *clone() const = 0;
  virtual ~IPluginV2() = default;
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, const DataType *inputTypes, int32_t inputCount) const = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t output, const bool *inputIsBroadcast, int32_t inputCount) const = 0;
  virtual bool canBroadcastInputAcrossBatch(int32_t input) const = 0;
  virtual void configurePlugin(const Dims *inputs, int32_t inputCount, const Dims *outputs, int32_t outputCount,
                               const DataType *inputTypes, const DataType *outputTypes, const bool *inputIsBroadcast,
                               const bool *outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual void attachToContext(cudnnContext *, cublasContext *, IGpuAllocator *) {}
  virtual void detachFromContext() {}
  IPluginV2Ext *clone() const override = 0;

 protected:
  STOKER_TRT_PLUGIN_VERSION(kV2_EXT)
  void configureWithFormat(const Dims *, int32_t, const Dims *, int32_t, DataType, PluginFormat, int32_t) override {}
};

class IPluginV2IOExt : public IPluginV2Ext {
 public:
  virtual void configurePlugin(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                               int32_t outputCount) = 0;
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc *tensors, int32_t inputCount,
                                         int32_t outputCount) const = 0;

 protected:
  STOKER_TRT_PLUGIN_VERSION(kV2_IOEXT)
  void configurePlugin(const Dims *, int32_t, const Dims *, int32_t, const DataType *, const DataType *, const bool *,
                       const bool *, PluginFormat, int32_t) override {}
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
};

class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;
  IPluginV2DynamicExt *clone() const override = 0;
  virtual DimsExprs getOutputDimensions(int32_t output, const DimsExprs *inputs, int32_t inputCount,
                                        IExprBuilder &builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc *tensors, int32_t inputCount,
                                         int32_t outputCount) = 0;
  virtual void configurePlugin(const DynamicPluginTensorDesc *inputs, int32_t inputCount,
                               const DynamicPluginTensorDesc *outputs, int32_t outputCount) = 0;
  virtual size_t getWorkspaceSize(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                                  int32_t outputCount) const = 0;
  virtual int32_t enqueue(const PluginTensorDesc *inputDescs, const PluginTensorDesc *outputDescs,
                          const void *const *inputs, void *const *outputs, void *workspace, cudaStream_t stream) = 0;

 protected:
  STOKER_TRT_PLUGIN_VERSION(kV2_DYNAMICEXT)
  void configurePlugin(const Dims *, int32_t, const Dims *, int32_t, const DataType *, const DataType *, const bool *,
                       const bool *, PluginFormat, int32_t) override {}
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  Dims getOutputDimensions(int32_t, const Dims *, int32_t) override { return stoker_tensorrt::noDims(); }
  bool isOutputBroadcastAcrossBatch(int32_t, const bool *, int32_t) const override { return false; }
  bool canBroadcastInputAcrossBatch(int32_t) const override { return true; }
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t, const void *const *, PluginOutputs, void *, cudaStream_t) override { return 1; }
};

#undef STOKER_TRT_PLUGIN_VERSION

// ---- V3 ----

class IPluginCapability : public IVersionedInterface {};

class IPluginV3 : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("PLUGIN")
  virtual IPluginCapability *getCapabilityInterface(PluginCapabilityType type) = 0;
  virtual IPluginV3 *clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  STOKER_TRT_INTERFACE("PLUGIN_V3ONE_CORE")
  virtual const char *getPluginName() const = 0;
  virtual const char *getPluginVersion() const = 0;
  virtual const char *getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  STOKER_TRT_INTERFACE("PLUGIN_V3ONE_BUILD")
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;
  virtual int32_t getNbOutputs() const = 0;
  virtual int32_t getOutputDataTypes(DataType *outputTypes, int32_t outputCount, const DataType *inputTypes,
                                     int32_t inputCount) const = 0;
  virtual int32_t getOutputShapes(const DimsExprs *inputs, int32_t inputCount, const DimsExprs *shapeInputs,
                                  int32_t shapeInputCount, DimsExprs *outputs, int32_t outputCount,
                                  IExprBuilder &builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc *tensors, int32_t inputCount,
                                         int32_t outputCount) = 0;
  virtual int32_t configurePlugin(const DynamicPluginTensorDesc *inputs, int32_t inputCount,
                                  const DynamicPluginTensorDesc *outputs, int32_t outputCount) = 0;
  virtual size_t getWorkspaceSize(const DynamicPluginTensorDesc *, int32_t, const DynamicPluginTensorDesc *,
                                  int32_t) const {
    return 0;
  }
  virtual int32_t getValidTactics(int32_t *, int32_t) { return 0; }
  virtual int32_t getNbTactics() { return 0; }
  virtual const char *getTimingCacheID() { return nullptr; }
  virtual int32_t getFormatCombinationLimit() { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual const char *getMetadataString() { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN_V3ONE_BUILD", 2, 0}; }
  virtual int32_t getAliasedInput(int32_t) { return -1; }
};

class IPluginResourceContext {
 public:
  virtual IGpuAllocator *getGpuAllocator() const { return nullptr; }
  virtual IErrorRecorder *getErrorRecorder() const { return nullptr; }
  virtual ~IPluginResourceContext() = default;
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  STOKER_TRT_INTERFACE("PLUGIN_V3ONE_RUNTIME")
  virtual int32_t setTactic(int32_t) { return 0; }
  virtual int32_t onShapeChange(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                                int32_t outputCount) = 0;
  virtual int32_t enqueue(const PluginTensorDesc *inputDescs, const PluginTensorDesc *outputDescs,
                          const void *const *inputs, void *const *outputs, void *workspace, cudaStream_t stream) = 0;
  virtual IPluginV3 *attachToContext(IPluginResourceContext *context) = 0;
  virtual const PluginFieldCollection *getFieldsToSerialize() = 0;
};

class IPluginResource : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IPluginResource")
  virtual int32_t release() = 0;
  virtual IPluginResource *clone() = 0;
};

// ---- Creators ----

class IPluginCreatorInterface : public IVersionedInterface {};

class IPluginCreator : public IPluginCreatorInterface {
 public:
  STOKER_TRT_INTERFACE("PLUGIN CREATOR_V1")
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char *getPluginName() const = 0;
  virtual const char *getPluginVersion() const = 0;
  virtual const char *getPluginNamespace() const = 0;
  virtual void setPluginNamespace(const char *space) = 0;
  virtual const PluginFieldCollection *getFieldNames() = 0;
  virtual IPluginV2 *createPlugin(const char *name, const PluginFieldCollection *fields) = 0;
  virtual IPluginV2 *deserializePlugin(const char *name, const void *bytes, size_t size) = 0;
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  STOKER_TRT_INTERFACE("PLUGIN CREATOR_V3ONE")
  virtual const char *getPluginName() const = 0;
  virtual const char *getPluginVersion() const = 0;
  virtual const char *getPluginNamespace() const = 0;
  virtual const PluginFieldCollection *getFieldNames() = 0;
  virtual IPluginV3 *createPlugin(const char *name, const PluginFieldCollection *fields, TensorRTPhase phase) = 0;
};

}  // namespace nvinfer1
