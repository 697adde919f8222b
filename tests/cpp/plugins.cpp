// A library with a plugin of each of three interfaces. They compute on the host, so that any device serves.
#include "harness.h"

using namespace nvinfer1;
using Floats = std::vector<float>;

static Floats fetch(const void *address, const Dims &shape, size_t batch, cudaStream_t stream) {
  for (int axis = 0; axis < shape.nbDims; axis++) batch *= shape.d[axis];
  Floats x(batch);
  std::memcpy(x.data(), download(address, 4 * batch, stream).data(), 4 * batch);
  return x;
}

static int32_t store(void *address, const void *elements, size_t count, cudaStream_t stream) {
  if (!onGpu()) return std::memcpy(address, elements, 4 * count), 0;
  cuda("cuMemcpyHtoDAsync_v2", address, elements, 4 * count, stream);
  return cuda("cuStreamSynchronize", stream), 0;
}

// What the two V2 plugins have in common. Their whole state is `saved`.
template <class Base, class Self>
struct Common : Base {
  struct {
    float factor;
    Dims shape;
  } saved{};
  bool initialized = false;

  const char *getPluginType() const noexcept override { return Self::name; }
  const char *getPluginVersion() const noexcept override { return "1"; }
  const char *getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char *) noexcept override {}
  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, const DataType *, int32_t) const noexcept override { return DataType::kFLOAT; }
  int32_t initialize() noexcept override { return initialized = true, 0; }
  void terminate() noexcept override { initialized = false; }
  size_t getSerializationSize() const noexcept override { return sizeof saved; }
  void serialize(void *buffer) const noexcept override { std::memcpy(buffer, &saved, sizeof saved); }
  void destroy() noexcept override { EXPECT(!initialized), delete this; }
  Base *clone() const noexcept override { return new Self(static_cast<const Self &>(*this)); }
};

struct Scaled : Common<IPluginV2IOExt, Scaled> {
  static constexpr const char *name = "Scaled";
  Dims getOutputDimensions(int32_t, const Dims *inputs, int32_t) noexcept override { return inputs[0]; }
  bool isOutputBroadcastAcrossBatch(int32_t, const bool *, int32_t) const noexcept override { return false; }
  bool canBroadcastInputAcrossBatch(int32_t) const noexcept override { return false; }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc *all, int32_t,
                                 int32_t) const noexcept override {
    return all[position].type == DataType::kFLOAT;
  }
  using IPluginV2IOExt::configurePlugin;
  void configurePlugin(const PluginTensorDesc *in, int32_t, const PluginTensorDesc *, int32_t) noexcept override {
    saved.shape = in->dims;
  }
  size_t getWorkspaceSize(int32_t) const noexcept override { return 0; }
  int32_t enqueue(int32_t batch, const void *const *in, void *const *out, void *,
                  cudaStream_t stream) noexcept override {
    Floats x = fetch(in[0], saved.shape, batch, stream);
    for (float &element : x) element *= saved.factor;
    return initialized ? store(out[0], x.data(), x.size(), stream) : 1;
  }
};

// Repeats each element of a matrix.
struct Doubled : Common<IPluginV2DynamicExt, Doubled> {
  static constexpr const char *name = "Doubled";
  using IPluginV2DynamicExt::configurePlugin, IPluginV2DynamicExt::enqueue, IPluginV2DynamicExt::getOutputDimensions,
      IPluginV2DynamicExt::getWorkspaceSize;
  DimsExprs getOutputDimensions(int32_t, const DimsExprs *in, int32_t, IExprBuilder &builder) noexcept override {
    return {2, {in->d[0], builder.operation(DimensionOperation::kSUM, *in->d[1], *in->d[1])}};
  }
  bool supportsFormatCombination(int32_t, const PluginTensorDesc *, int32_t, int32_t) noexcept override { return true; }
  void configurePlugin(const DynamicPluginTensorDesc *in, int32_t, const DynamicPluginTensorDesc *,
                       int32_t) noexcept override {
    EXPECT(in->desc.dims.d[0] > 0 || (in->min.d[0] == 1 && in->max.d[0] == 4));
  }
  size_t getWorkspaceSize(const PluginTensorDesc *, int32_t, const PluginTensorDesc *,
                          int32_t) const noexcept override {
    return 4;
  }
  int32_t enqueue(const PluginTensorDesc *shapes, const PluginTensorDesc *, const void *const *in, void *const *out,
                  void *workspace, cudaStream_t stream) noexcept override {
    Floats y;
    for (float element : fetch(in[0], shapes->dims, 1, stream)) y.insert(y.end(), 2, element);
    return store(workspace, y.data(), 1, stream) + store(out[0], y.data(), y.size(), stream);
  }
};

template <class Plugin>
struct Creator : IPluginCreator {
  const PluginField factor{"factor", nullptr, PluginFieldType::kFLOAT32, 1};
  const PluginFieldCollection fields{1, &factor};

  const char *getPluginName() const noexcept override { return Plugin::name; }
  const char *getPluginVersion() const noexcept override { return "1"; }
  const char *getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char *) noexcept override {}
  const PluginFieldCollection *getFieldNames() noexcept override { return &fields; }
  IPluginV2 *createPlugin(const char *, const PluginFieldCollection *given) noexcept override {
    return deserializePlugin("", given->fields->data, 4);
  }
  IPluginV2 *deserializePlugin(const char *, const void *bytes, size_t size) noexcept override {
    auto *plugin = new Plugin;
    std::memcpy(&plugin->saved, bytes, size);
    return plugin;
  }
};

using ScaledCreator = Creator<Scaled>;
using DoubledCreator = Creator<Doubled>;
REGISTER_TENSORRT_PLUGIN(ScaledCreator);
REGISTER_TENSORRT_PLUGIN(DoubledCreator);

// Gives a matrix's positive elements, and their count. Once restored, it can no longer build.
struct Positive : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  TensorRTPhase phase = TensorRTPhase::kBUILD;

  IPluginCapability *getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD)
      return phase == TensorRTPhase::kBUILD ? static_cast<IPluginV3OneBuild *>(this) : nullptr;
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore *>(this);
    return static_cast<IPluginV3OneRuntime *>(this);
  }
  IPluginV3 *clone() noexcept override { return new Positive(*this); }
  IPluginV3 *attachToContext(IPluginResourceContext *) noexcept override { return clone(); }
  const char *getPluginName() const noexcept override { return "Positive"; }
  const char *getPluginVersion() const noexcept override { return "1"; }
  const char *getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection *getFieldsToSerialize() noexcept override { return nullptr; }
  int32_t getNbOutputs() const noexcept override { return 2; }
  int32_t getOutputDataTypes(DataType *types, int32_t, const DataType *, int32_t) const noexcept override {
    return types[0] = DataType::kFLOAT, types[1] = DataType::kINT32, 0;
  }
  int32_t getOutputShapes(const DimsExprs *in, int32_t, const DimsExprs *, int32_t, DimsExprs *out, int32_t,
                          IExprBuilder &builder) noexcept override {
    const IDimensionExpr &most = *builder.operation(DimensionOperation::kPROD, *in->d[0], *in->d[1]);
    return out[0] = {1, {builder.declareSizeTensor(1, most, most)}}, out[1].nbDims = 0;
  }
  bool supportsFormatCombination(int32_t, const DynamicPluginTensorDesc *, int32_t, int32_t) noexcept override {
    return true;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc *, int32_t, const DynamicPluginTensorDesc *,
                          int32_t) noexcept override {
    return 0;
  }
  int32_t onShapeChange(const PluginTensorDesc *, int32_t, const PluginTensorDesc *, int32_t) noexcept override {
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc *shapes, const PluginTensorDesc *, const void *const *in, void *const *out,
                  void *, cudaStream_t stream) noexcept override {
    Floats x = fetch(in[0], shapes->dims, 1, stream);
    const auto count = static_cast<int32_t>(
        std::remove_if(x.begin(), x.end(), [](float element) { return element <= 0; }) - x.begin());
    return store(out[0], x.data(), count, stream) + store(out[1], &count, 1, stream);
  }
};

static struct : IPluginCreatorV3One {
  const char *getPluginName() const noexcept override { return "Positive"; }
  const char *getPluginVersion() const noexcept override { return "1"; }
  const char *getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection *getFieldNames() noexcept override { return nullptr; }
  IPluginV3 *createPlugin(const char *, const PluginFieldCollection *, TensorRTPhase phase) noexcept override {
    auto *plugin = new Positive;
    plugin->phase = phase;
    return plugin;
  }
} positiveCreator;

extern "C" __attribute__((visibility("default"))) IPluginCreatorInterface *const *getCreators(int32_t &count) {
  static IPluginCreatorInterface *const listed[] = {&positiveCreator};
  return count = 1, listed;
}
