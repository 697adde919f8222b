// A program's plugins as the core calls them.
#pragma once

#include "plugin_resources.h"

namespace stoker_tensorrt {

// A call's tensors, in each of the forms that some interface wants. Outputs start at `inputs`.
struct PluginCall {
  explicit PluginCall(const stoker_trt_plugin_call &call)
      : raw(call), inputs(call.input_count), outputs(call.output_count) {
    for (const stoker_trt_plugin_tensor *tensor = call.tensors; tensor < call.tensors + inputs + outputs; tensor++) {
      shapes.push_back(toDims(tensor->dims));
      types.push_back(static_cast<DataType>(tensor->type));
      descs.push_back(
          {shapes.back(), types.back(), static_cast<nvinfer1::TensorFormat>(tensor->format), tensor->scale});
      ranges.push_back({descs.back(), toDims(tensor->min), toDims(tensor->max), toDims(tensor->opt)});
    }
  }

  void **outputAddresses() const { return const_cast<void **>(raw.addresses + inputs); }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(raw.stream); }

  const stoker_trt_plugin_call &raw;
  int32_t inputs, outputs;
  std::vector<Dims> shapes;
  std::vector<DataType> types;
  std::vector<nvinfer1::PluginTensorDesc> descs;
  std::vector<nvinfer1::DynamicPluginTensorDesc> ranges;
};

inline const char *failedIf(int32_t status, const char *complaint) { return status ? complaint : nullptr; }

inline std::vector<stoker_trt_field> toCore(const nvinfer1::PluginFieldCollection *given) {
  std::vector<stoker_trt_field> fields;
  for (int32_t i = 0; given && given->fields && i < given->nbFields; i++)
    fields.push_back({given->fields[i].name, given->fields[i].data, static_cast<int32_t>(given->fields[i].type),
                      given->fields[i].length});
  return fields;
}

inline std::vector<nvinfer1::PluginField> toFields(const stoker_trt_field *given, int32_t count) {
  std::vector<nvinfer1::PluginField> fields;
  for (int32_t i = 0; i < count; i++)
    fields.emplace_back(given[i].name, given[i].data, static_cast<nvinfer1::PluginFieldType>(given[i].type),
                        given[i].length);
  return fields;
}

// The methods are those of stoker_trt_plugin_methods.
class PluginAdapter {
 public:
  virtual ~PluginAdapter() = default;
  virtual const char *clone(PluginResources *forContext, stoker_trt_plugin *copy) = 0;
  virtual const char *outputTypes(const PluginCall &call, DataType *types) = 0;
  virtual int32_t aliasedInput(int32_t) { return -1; }
  virtual const char *outputShapes(const PluginCall &call, const std::vector<nvinfer1::DimsExprs> &given,
                                   nvinfer1::DimsExprs *shapes, nvinfer1::IExprBuilder &builder) = 0;
  virtual bool supports(const PluginCall &call, int32_t position) = 0;
  virtual const char *configure(const PluginCall &call, bool running, int32_t *tactic) = 0;
  virtual void save() = 0;  // into fields_
  virtual const char *initialize() { return nullptr; }
  virtual void workspaceSize(const PluginCall &call, int64_t *bytes) = 0;
  virtual int32_t enqueue(const PluginCall &call) = 0;

  stoker_trt_plugin described = stoker_trt_plugin();
  nvinfer1::IPluginV2 *v2 = nullptr;
  nvinfer1::IPluginV3 *v3 = nullptr;

 protected:
  void describe(const char *name, const char *version, const char *space, stoker_trt_interface kind, int32_t outputs) {
    names_ = {orEmpty(name), orEmpty(version), orEmpty(space)};
    described = {methods(), this, names_[0].c_str(), names_[1].c_str(), names_[2].c_str(), kind, outputs};
  }

  std::vector<stoker_trt_field> fields_;
  std::unique_ptr<PluginResources> resources_;  // of a context's plugin

 private:
  using Call = const stoker_trt_plugin_call *;
  static PluginAdapter &from(void *self) { return *static_cast<PluginAdapter *>(self); }

  const char *makeCopy(const stoker_allocator *forContext, stoker_trt_plugin *copy) {
    std::unique_ptr<PluginResources> resources(forContext ? new PluginResources(*forContext) : nullptr);
    const char *complaint = clone(resources.get(), copy);
    if (!complaint) from(copy->self).resources_ = std::move(resources);
    return complaint;
  }

  const char *findTypes(const PluginCall &call, int32_t *types, int32_t *aliases) {
    std::vector<DataType> found(static_cast<size_t>(call.outputs));
    const char *complaint = outputTypes(call, found.data());
    for (DataType type : found) *types++ = static_cast<int32_t>(type);
    for (int32_t i = 0; !complaint && i < call.outputs; i++) aliases[i] = aliasedInput(i);
    return complaint;
  }

  const char *findShapes(const PluginCall &call, int32_t shapeInputs, stoker_trt_symbolic_dims *shapes,
                         stoker_trt_expressions *expressions) {
    nvinfer1::IExprBuilder builder(expressions);
    std::vector<nvinfer1::DimsExprs> given(static_cast<size_t>(call.inputs + shapeInputs)),
        found(static_cast<size_t>(call.outputs));
    for (nvinfer1::DimsExprs &shape : given) {
      if ((shape.nbDims = shapes->rank) > Dims::MAX_DIMS) return "an input has more than 8 dimensions";
      for (int32_t axis = 0; axis < shape.nbDims; axis++) shape.d[axis] = builder.stokerWrap(shapes->d[axis]);
      shapes++;
    }
    if (const char *complaint = outputShapes(call, given, found.data(), builder)) return complaint;
    for (const nvinfer1::DimsExprs &shape : found) {
      shapes->rank = shape.nbDims;
      for (int32_t axis = 0; axis < shape.nbDims && axis < Dims::MAX_DIMS; axis++)
        shapes->d[axis] = shape.d[axis] ? shape.d[axis]->stokerExpression : nullptr;
      shapes++;
    }
    return nullptr;
  }

#define STOKER_TRT_GUARDED(...)                                        \
  {                                                                    \
    return complaintOf([&]() -> const char * { return __VA_ARGS__; }); \
  }
  static const stoker_trt_plugin_methods *methods() {
    static const stoker_trt_plugin_methods all = {
        [](void *self, const stoker_allocator *forContext, stoker_trt_plugin *copy)
            STOKER_TRT_GUARDED(from(self).makeCopy(forContext, copy)),
        [](void *self) { delete &from(self); },
        [](void *self, Call call, int32_t *types, int32_t *aliases)
            STOKER_TRT_GUARDED(from(self).findTypes(PluginCall(*call), types, aliases)),
        [](void *self, Call call, int32_t count, stoker_trt_symbolic_dims *shapes, stoker_trt_expressions *builder)
            STOKER_TRT_GUARDED(from(self).findShapes(PluginCall(*call), count, shapes, builder)),
        [](void *self, Call call, int32_t position, bool *supported)
            STOKER_TRT_GUARDED(*supported = from(self).supports(PluginCall(*call), position), nullptr),
        [](void *self, Call call, bool running, int32_t *tactic)
            STOKER_TRT_GUARDED(from(self).configure(PluginCall(*call), running, tactic)),
        [](void *self, const stoker_trt_field **fields, int32_t *count)
            STOKER_TRT_GUARDED(from(self).save(), *fields = from(self).fields_.data(),
                               *count = static_cast<int32_t>(from(self).fields_.size()), nullptr),
        [](void *self) STOKER_TRT_GUARDED(from(self).initialize()),
        [](void *self, Call call, int64_t *bytes)
            STOKER_TRT_GUARDED(from(self).workspaceSize(PluginCall(*call), bytes), nullptr),
        [](void *self, Call call) STOKER_TRT_GUARDED(failedIf(from(self).enqueue(PluginCall(*call)), "enqueue failed")),
        STOKER_TRT_CPP};
    return &all;
  }
#undef STOKER_TRT_GUARDED

  std::vector<std::string> names_;
};

// Gives the core a plugin to own.
template <class Adapter, class Plugin>
const char *handOver(Plugin *plugin, stoker_trt_plugin *result) {
  if (plugin) *result = (new Adapter(*plugin, true))->described;
  return plugin ? nullptr : "it gave nullptr for a plugin";
}

class V2Adapter : public PluginAdapter {
 public:
  V2Adapter(nvinfer1::IPluginV2 &plugin, bool owns) : owns_(owns) {
    const auto kind = static_cast<nvinfer1::PluginVersion>(plugin.getTensorRTVersion() >> 24);
    v2 = &plugin;
    if (kind != nvinfer1::PluginVersion::kV2) ext_ = static_cast<nvinfer1::IPluginV2Ext *>(v2);
    if (kind == nvinfer1::PluginVersion::kV2_IOEXT) io_ = static_cast<nvinfer1::IPluginV2IOExt *>(v2);
    if (kind == nvinfer1::PluginVersion::kV2_DYNAMICEXT) dynamic_ = static_cast<nvinfer1::IPluginV2DynamicExt *>(v2);
    describe(v2->getPluginType(), v2->getPluginVersion(), v2->getPluginNamespace(),
             dynamic_ ? STOKER_TRT_DYNAMIC_V2 : STOKER_TRT_STATIC_V2, v2->getNbOutputs());
  }

  ~V2Adapter() override {
    if (initialized_ && ext_) ext_->detachFromContext();
    if (initialized_) v2->terminate();
    if (owns_) v2->destroy();
  }

  // Many plugins keep only the pointer to their namespace, or do not pass it on to a clone.
  const char *clone(PluginResources *, stoker_trt_plugin *copy) override {
    nvinfer1::IPluginV2 *made = v2->clone();
    if (made) made->setPluginNamespace(described.space);
    const char *complaint = handOver<V2Adapter>(made, copy);
    if (made) made->setPluginNamespace(copy->space);
    return complaint;
  }

  const char *outputTypes(const PluginCall &c, DataType *types) override {
    for (int32_t i = 0; i < c.outputs; i++)
      types[i] = ext_ ? ext_->getOutputDataType(i, c.types.data(), c.inputs) : c.types[0];
    return nullptr;
  }

  const char *outputShapes(const PluginCall &c, const std::vector<nvinfer1::DimsExprs> &given,
                           nvinfer1::DimsExprs *shapes, nvinfer1::IExprBuilder &builder) override {
    for (int32_t i = 0; dynamic_ && i < c.outputs; i++)
      shapes[i] = dynamic_->getOutputDimensions(i, given.data(), c.inputs, builder);
    for (int32_t i = 0; !dynamic_ && i < c.outputs; i++) {
      const stoker_trt_dims sizes = toCore(v2->getOutputDimensions(i, c.shapes.data(), c.inputs));
      shapes[i].nbDims = sizes.rank;
      for (int32_t axis = 0; axis < sizes.rank; axis++) shapes[i].d[axis] = builder.constant(sizes.d[axis]);
    }
    return nullptr;
  }

  bool supports(const PluginCall &c, int32_t position) override {
    if (dynamic_) return dynamic_->supportsFormatCombination(position, c.descs.data(), c.inputs, c.outputs);
    if (io_) return io_->supportsFormatCombination(position, c.descs.data(), c.inputs, c.outputs);
    // The older interfaces have one format for all tensors, and one type but for indices.
    const nvinfer1::PluginTensorDesc &asked = c.descs[static_cast<size_t>(position)], &first = c.descs[0];
    const bool isIndex = ext_ && (asked.type == DataType::kINT32 || first.type == DataType::kINT32);
    if (isIndex && asked.type == DataType::kINT32) return asked.format == nvinfer1::TensorFormat::kLINEAR;
    return (isIndex || asked.type == first.type) && asked.format == first.format &&
           v2->supportsFormat(asked.type, asked.format);
  }

  // A static plugin has what it learnt in the build among its serialized bytes.
  const char *configure(const PluginCall &c, bool running, int32_t *) override {
    const std::unique_ptr<bool[]> broadcast(new bool[c.types.size()]());
    const Dims *in = c.shapes.data(), *out = in + c.inputs;
    if (dynamic_)
      dynamic_->configurePlugin(c.ranges.data(), c.inputs, c.ranges.data() + c.inputs, c.outputs);
    else if (io_ && !running)
      io_->configurePlugin(c.descs.data(), c.inputs, c.descs.data() + c.inputs, c.outputs);
    else if (ext_ && !running)
      ext_->configurePlugin(in, c.inputs, out, c.outputs, c.types.data(), c.types.data() + c.inputs, broadcast.get(),
                            broadcast.get(), c.descs[0].format, c.raw.max_batch);
    else if (!running)
      v2->configureWithFormat(in, c.inputs, out, c.outputs, c.types[0], c.descs[0].format, c.raw.max_batch);
    return nullptr;
  }

  void save() override {
    bytes_.assign(v2->getSerializationSize(), 0);
    v2->serialize(&bytes_[0]);
    fields_ = {{"", bytes_.data(), static_cast<int32_t>(nvinfer1::PluginFieldType::kUNKNOWN),
                static_cast<int32_t>(bytes_.size())}};
  }

  const char *initialize() override {
    initialized_ = v2->initialize() == 0;
    if (initialized_ && ext_) resources_->attach(*ext_);
    return failedIf(!initialized_, "initialize failed");
  }

  void workspaceSize(const PluginCall &c, int64_t *bytes) override {
    *bytes = static_cast<int64_t>(
        dynamic_ ? dynamic_->getWorkspaceSize(c.descs.data(), c.inputs, c.descs.data() + c.inputs, c.outputs)
                 : v2->getWorkspaceSize(c.raw.max_batch));
  }

  int32_t enqueue(const PluginCall &c) override {
    if (dynamic_)
      return dynamic_->enqueue(c.descs.data(), c.descs.data() + c.inputs, c.raw.addresses, c.outputAddresses(),
                               c.raw.workspace, c.stream());
    return v2->enqueue(c.raw.batch, c.raw.addresses, c.outputAddresses(), c.raw.workspace, c.stream());
  }

 private:
  bool owns_, initialized_ = false;
  nvinfer1::IPluginV2Ext *ext_ = nullptr;
  nvinfer1::IPluginV2IOExt *io_ = nullptr;
  nvinfer1::IPluginV2DynamicExt *dynamic_ = nullptr;
  std::string bytes_;
};

class V3Adapter : public PluginAdapter {
 public:
  V3Adapter(nvinfer1::IPluginV3 &plugin, bool owns)
      : owned_(owns ? &plugin : nullptr),
        build_(static_cast<nvinfer1::IPluginV3OneBuild *>(
            plugin.getCapabilityInterface(nvinfer1::PluginCapabilityType::kBUILD))),
        runtime_(static_cast<nvinfer1::IPluginV3OneRuntime *>(
            plugin.getCapabilityInterface(nvinfer1::PluginCapabilityType::kRUNTIME))) {
    const auto *core =
        static_cast<nvinfer1::IPluginV3OneCore *>(plugin.getCapabilityInterface(nvinfer1::PluginCapabilityType::kCORE));
    v3 = &plugin;
    if (core && runtime_)
      describe(core->getPluginName(), core->getPluginVersion(), core->getPluginNamespace(), STOKER_TRT_V3,
               build_ ? build_->getNbOutputs() : 1);
  }

  const char *clone(PluginResources *forContext, stoker_trt_plugin *copy) override {
    return handOver<V3Adapter>(forContext ? runtime_->attachToContext(forContext) : v3->clone(), copy);
  }

  const char *outputTypes(const PluginCall &c, DataType *types) override {
    if (!build_) return "it lacks the capability to build";
    return failedIf(build_->getOutputDataTypes(types, c.outputs, c.types.data(), c.inputs),
                    "getOutputDataTypes failed");
  }

  int32_t aliasedInput(int32_t output) override {
    return build_->getInterfaceInfo().major == 2
               ? static_cast<nvinfer1::IPluginV3OneBuildV2 *>(build_)->getAliasedInput(output)
               : -1;
  }

  const char *outputShapes(const PluginCall &c, const std::vector<nvinfer1::DimsExprs> &given,
                           nvinfer1::DimsExprs *shapes, nvinfer1::IExprBuilder &builder) override {
    return failedIf(build_->getOutputShapes(given.data(), c.inputs, given.data() + c.inputs,
                                            static_cast<int32_t>(given.size()) - c.inputs, shapes, c.outputs, builder),
                    "getOutputShapes failed");
  }

  bool supports(const PluginCall &c, int32_t position) override {
    return build_->supportsFormatCombination(position, c.ranges.data(), c.inputs, c.outputs);
  }

  const char *configure(const PluginCall &c, bool running, int32_t *tactic) override {
    if (running)
      return failedIf(runtime_->setTactic(*tactic) ||
                          runtime_->onShapeChange(c.descs.data(), c.inputs, c.descs.data() + c.inputs, c.outputs),
                      "setTactic or onShapeChange failed");
    if (build_->configurePlugin(c.ranges.data(), c.inputs, c.ranges.data() + c.inputs, c.outputs))
      return "configurePlugin failed";
    std::vector<int32_t> tactics(static_cast<size_t>((std::max)(build_->getNbTactics(), 0)));
    if (!tactics.empty() && !build_->getValidTactics(tactics.data(), static_cast<int32_t>(tactics.size())))
      *tactic = tactics[0];
    return nullptr;
  }

  void save() override { fields_ = toCore(runtime_->getFieldsToSerialize()); }

  void workspaceSize(const PluginCall &c, int64_t *bytes) override {
    if (build_)
      *bytes = static_cast<int64_t>(
          build_->getWorkspaceSize(c.ranges.data(), c.inputs, c.ranges.data() + c.inputs, c.outputs));
  }

  int32_t enqueue(const PluginCall &c) override {
    return runtime_->enqueue(c.descs.data(), c.descs.data() + c.inputs, c.raw.addresses, c.outputAddresses(),
                             c.raw.workspace, c.stream());
  }

 private:
  std::unique_ptr<nvinfer1::IPluginV3> owned_;
  nvinfer1::IPluginV3OneBuild *build_;
  nvinfer1::IPluginV3OneRuntime *runtime_;
};

}  // namespace stoker_tensorrt
