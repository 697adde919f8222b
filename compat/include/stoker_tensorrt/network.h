// A network, which a program parses, builds layer by layer, or both.
#pragma once

#include "layers.h"

namespace nvinfer1 {

class IBuilder;

// An `add` call gives nullptr if it fails. Weights are borrowed until the build ends.
class INetworkDefinition : public stoker_tensorrt::Handle {
  using Size = stoker_tensorrt::Size;

 public:
  INetworkDefinition(const std::shared_ptr<stoker_tensorrt::NetworkState> &state, IBuilder &builder)
      : stokerState(state), builder_(builder) {
    stokerNetwork = state.get();
    stokerObject = state->core;
  }
  void destroy() const noexcept { delete this; }

  IBuilder &getBuilder() const noexcept { return builder_; }
  void setErrorRecorder(IErrorRecorder *recorder) noexcept { stokerNetwork->log.setRecorder(recorder); }
  IErrorRecorder *getErrorRecorder() const noexcept { return stokerNetwork->log.recorder(); }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return stokerRead<uint32_t>("flags"); }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (getFlags() >> static_cast<uint32_t>(flag) & 1) != 0;
  }
  bool hasImplicitBatchDimension() const noexcept { return stokerRead<bool>("has_implicit_batch_dimension"); }
  bool hasExplicitPrecision() const noexcept { return false; }

  // ---- Inputs, outputs and layers ----

  int32_t getNbInputs() const noexcept { return count(STOKER_TRT_INPUTS); }
  int32_t getNbOutputs() const noexcept { return count(STOKER_TRT_OUTPUTS); }
  int32_t getNbLayers() const noexcept { return count(STOKER_TRT_LAYERS); }
  ITensor *getInput(int32_t index) const noexcept { return wrap<ITensor>(item(STOKER_TRT_INPUTS, index)); }
  ITensor *getOutput(int32_t index) const noexcept { return wrap<ITensor>(item(STOKER_TRT_OUTPUTS, index)); }
  ILayer *getLayer(int32_t index) const noexcept {
    stoker_trt_object *layer = item(STOKER_TRT_LAYERS, index);
    stoker_trt_value type;
    // A layer that the program added has its object already, so only the types that parsed nodes have are listed.
    return layer && ok(stoker_trt_get(layer, "layer_type", &type))
               ? wrapAsOneOf<IActivationLayer, ICastLayer, IConcatenationLayer, IConstantLayer, IConvolutionLayer,
                             ICumulativeLayer, IDeconvolutionLayer, IDequantizeLayer, IEinsumLayer, IElementWiseLayer,
                             IFillLayer, IGatherLayer, IGridSampleLayer, IIdentityLayer, ILRNLayer,
                             IMatrixMultiplyLayer, INMSLayer, INonZeroLayer, INormalizationLayer, IOneHotLayer,
                             IPaddingLayer, IParametricReLULayer, IPluginV2Layer, IPluginV3Layer, IPoolingLayer,
                             IQuantizeLayer, IReduceLayer, IResizeLayer, IReverseSequenceLayer, IScaleLayer,
                             IScatterLayer, ISelectLayer, IShapeLayer, IShuffleLayer, ISliceLayer, ISoftMaxLayer,
                             ITopKLayer, IUnaryLayer>(layer, static_cast<LayerType>(type.integer))
               : nullptr;
  }

  ITensor *addInput(const char *name, DataType type, const Dims &shape) noexcept {
    const stoker_trt_dims sizes = stoker_tensorrt::toCore(shape);
    stoker_trt_object *input = nullptr;
    ok(stoker_trt_add_input(stokerObject, name, static_cast<int32_t>(type), &sizes, &input));
    return wrap<ITensor>(input);
  }

  void markOutput(ITensor &tensor) noexcept { mark(tensor, true); }
  void unmarkOutput(ITensor &tensor) noexcept { mark(tensor, false); }
  bool markOutputForShapes(ITensor &tensor) noexcept {
    return mark(tensor, true) && tensor.setLocation(TensorLocation::kHOST);
  }
  bool unmarkOutputForShapes(ITensor &tensor) noexcept {
    return mark(tensor, false) && tensor.setLocation(TensorLocation::kDEVICE);
  }
  void removeTensor(ITensor &tensor) noexcept { ok(stoker_trt_remove_tensor(stokerObject, tensor.stokerObject)); }
  bool markDebug(ITensor &tensor) noexcept { return tensor.stokerWrite("debug", true); }
  bool unmarkDebug(ITensor &tensor) noexcept { return tensor.stokerWrite("debug", false); }
  bool isDebugTensor(const ITensor &tensor) const noexcept { return tensor.stokerRead<bool>("debug"); }

  bool setWeightsName(Weights weights, const char *name) noexcept {
    const stoker_trt_weights named = stoker_tensorrt::toCore(weights);
    return ok(stoker_trt_name_weights(stokerObject, &named, name));
  }
  bool markWeightsRefittable(const char *name) noexcept { return stokerWrite(refitKey(name), true); }
  bool unmarkWeightsRefittable(const char *name) noexcept { return stokerWrite(refitKey(name), false); }
  bool areWeightsMarkedRefittable(const char *name) const noexcept { return stokerRead<bool>(refitKey(name)); }

  // ---- Adding layers ----

  IActivationLayer *addActivation(ITensor &input, ActivationType type) noexcept {
    return add<IActivationLayer>({&input}, {{"type", type}});
  }
  IAssertionLayer *addAssertion(ITensor &condition, const char *message) noexcept {
    return add<IAssertionLayer>({&condition}, {{"message", message}});
  }
  ICastLayer *addCast(ITensor &input, DataType type) noexcept { return add<ICastLayer>({&input}, {{"to_type", type}}); }
  IConstantLayer *addConstant(const Dims &shape, Weights weights) noexcept {
    return add<IConstantLayer>({}, {{"shape", shape}, {"weights", weights}});
  }
  IConvolutionLayer *addConvolutionNd(ITensor &input, Size maps, const Dims &size, Weights kernel,
                                      Weights bias) noexcept {
    return add<IConvolutionLayer>(
        {&input}, {{"num_output_maps", maps}, {"kernel_size_nd", size}, {"kernel", kernel}, {"bias", bias}});
  }
  ICumulativeLayer *addCumulative(ITensor &input, ITensor &axis, CumulativeOperation op, bool exclusive,
                                  bool reverse) noexcept {
    return add<ICumulativeLayer>({&input, &axis}, {{"op", op}, {"exclusive", exclusive}, {"reverse", reverse}});
  }
  IDeconvolutionLayer *addDeconvolutionNd(ITensor &input, Size maps, const Dims &size, Weights kernel,
                                          Weights bias) noexcept {
    return add<IDeconvolutionLayer>(
        {&input}, {{"num_output_maps", maps}, {"kernel_size_nd", size}, {"kernel", kernel}, {"bias", bias}});
  }
  IDequantizeLayer *addDequantize(ITensor &input, ITensor &scale) noexcept {
    return add<IDequantizeLayer>({&input, &scale});
  }
  IDequantizeLayer *addDequantize(ITensor &input, ITensor &scale, DataType type) noexcept {
    return add<IDequantizeLayer>({&input, &scale}, {{"to_type", type}});
  }
  IDynamicQuantizeLayer *addDynamicQuantize(ITensor &input, int32_t axis, int32_t block, DataType type,
                                            DataType scaleType) noexcept {
    return add<IDynamicQuantizeLayer>(
        {&input}, {{"axis", axis}, {"block_size", block}, {"to_type", type}, {"scale_type", scaleType}});
  }
  IElementWiseLayer *addElementWise(ITensor &first, ITensor &second, ElementWiseOperation op) noexcept {
    return add<IElementWiseLayer>({&first, &second}, {{"op", op}});
  }
  IFillLayer *addFill(const Dims &shape, FillOperation operation) noexcept {
    return add<IFillLayer>({}, {{"shape", shape}, {"operation", operation}});
  }
  IFillLayer *addFill(const Dims &shape, FillOperation operation, DataType type) noexcept {
    return add<IFillLayer>({}, {{"shape", shape}, {"operation", operation}, {"to_type", type}});
  }
  IFullyConnectedLayer *addFullyConnected(ITensor &input, int32_t outputs, Weights kernel, Weights bias) noexcept {
    return add<IFullyConnectedLayer>({&input}, {{"num_output_channels", outputs}, {"kernel", kernel}, {"bias", bias}});
  }
  IGatherLayer *addGather(ITensor &data, ITensor &indices, int32_t axis) noexcept {
    return add<IGatherLayer>({&data, &indices}, {{"axis", axis}});
  }
  IGatherLayer *addGatherV2(ITensor &data, ITensor &indices, GatherMode mode) noexcept {
    return add<IGatherLayer>({&data, &indices}, {{"mode", mode}});
  }
  IGridSampleLayer *addGridSample(ITensor &input, ITensor &grid) noexcept {
    return add<IGridSampleLayer>({&input, &grid});
  }
  IIdentityLayer *addIdentity(ITensor &input) noexcept { return add<IIdentityLayer>({&input}); }
  ILRNLayer *addLRN(ITensor &input, Size window, float alpha, float beta, float k) noexcept {
    return add<ILRNLayer>({&input}, {{"window_size", window}, {"alpha", alpha}, {"beta", beta}, {"k", k}});
  }
  IMatrixMultiplyLayer *addMatrixMultiply(ITensor &first, MatrixOperation op0, ITensor &second,
                                          MatrixOperation op1) noexcept {
    return add<IMatrixMultiplyLayer>({&first, &second}, {{"op0", op0}, {"op1", op1}});
  }
  INMSLayer *addNMS(ITensor &boxes, ITensor &scores, ITensor &mostPerClass) noexcept {
    return add<INMSLayer>({&boxes, &scores, &mostPerClass});
  }
  INonZeroLayer *addNonZero(ITensor &input) noexcept { return add<INonZeroLayer>({&input}); }
  INormalizationLayer *addNormalization(ITensor &input, ITensor &scale, ITensor &bias, uint32_t axes) noexcept {
    return add<INormalizationLayer>({&input, &scale, &bias}, {{"axes", axes}});
  }
  IOneHotLayer *addOneHot(ITensor &indices, ITensor &values, ITensor &depth, int32_t axis) noexcept {
    return add<IOneHotLayer>({&indices, &values, &depth}, {{"axis", axis}});
  }
  IPaddingLayer *addPaddingNd(ITensor &input, const Dims &before, const Dims &after) noexcept {
    return add<IPaddingLayer>({&input}, {{"pre_padding_nd", before}, {"post_padding_nd", after}});
  }
  IParametricReLULayer *addParametricReLU(ITensor &input, ITensor &slopes) noexcept {
    return add<IParametricReLULayer>({&input, &slopes});
  }
  IPoolingLayer *addPoolingNd(ITensor &input, PoolingType type, const Dims &size) noexcept {
    return add<IPoolingLayer>({&input}, {{"type", type}, {"window_size_nd", size}});
  }
  IQuantizeLayer *addQuantize(ITensor &input, ITensor &scale) noexcept { return add<IQuantizeLayer>({&input, &scale}); }
  IQuantizeLayer *addQuantize(ITensor &input, ITensor &scale, DataType type) noexcept {
    return add<IQuantizeLayer>({&input, &scale}, {{"to_type", type}});
  }
  IRNNv2Layer *addRNNv2(ITensor &input, int32_t layers, int32_t hidden, int32_t length, RNNOperation op) noexcept {
    return add<IRNNv2Layer>({&input},
                            {{"num_layers", layers}, {"hidden_size", hidden}, {"max_seq_length", length}, {"op", op}});
  }
  IRaggedSoftMaxLayer *addRaggedSoftMax(ITensor &input, ITensor &bounds) noexcept {
    return add<IRaggedSoftMaxLayer>({&input, &bounds});
  }
  IReduceLayer *addReduce(ITensor &input, ReduceOperation op, uint32_t axes, bool keep) noexcept {
    return add<IReduceLayer>({&input}, {{"op", op}, {"axes", axes}, {"keep_dims", keep}});
  }
  IResizeLayer *addResize(ITensor &input) noexcept { return add<IResizeLayer>({&input}); }
  IReverseSequenceLayer *addReverseSequence(ITensor &input, ITensor &lengths) noexcept {
    return add<IReverseSequenceLayer>({&input, &lengths});
  }
  IScaleLayer *addScale(ITensor &input, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept {
    return add<IScaleLayer>({&input}, {{"mode", mode}, {"shift", shift}, {"scale", scale}, {"power", power}});
  }
  IScaleLayer *addScaleNd(ITensor &input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t axis) noexcept {
    return add<IScaleLayer>(
        {&input}, {{"mode", mode}, {"shift", shift}, {"scale", scale}, {"power", power}, {"channel_axis", axis}});
  }
  IScatterLayer *addScatter(ITensor &data, ITensor &indices, ITensor &updates, ScatterMode mode) noexcept {
    return add<IScatterLayer>({&data, &indices, &updates}, {{"mode", mode}});
  }
  ISelectLayer *addSelect(ITensor &condition, ITensor &ifTrue, ITensor &ifFalse) noexcept {
    return add<ISelectLayer>({&condition, &ifTrue, &ifFalse});
  }
  IShapeLayer *addShape(ITensor &input) noexcept { return add<IShapeLayer>({&input}); }
  IShuffleLayer *addShuffle(ITensor &input) noexcept { return add<IShuffleLayer>({&input}); }
  ISliceLayer *addSlice(ITensor &input, const Dims &start, const Dims &size, const Dims &stride) noexcept {
    return add<ISliceLayer>({&input}, {{"start", start}, {"shape", size}, {"stride", stride}});
  }
  ISoftMaxLayer *addSoftMax(ITensor &input) noexcept { return add<ISoftMaxLayer>({&input}); }
  ISqueezeLayer *addSqueeze(ITensor &input, ITensor &axes) noexcept { return add<ISqueezeLayer>({&input, &axes}); }
  ITopKLayer *addTopK(ITensor &input, TopKOperation op, int32_t k, uint32_t axes) noexcept {
    return add<ITopKLayer>({&input}, {{"op", op}, {"k", k}, {"axes", axes}});
  }
  IUnaryLayer *addUnary(ITensor &input, UnaryOperation op) noexcept { return add<IUnaryLayer>({&input}, {{"op", op}}); }
  IUnsqueezeLayer *addUnsqueeze(ITensor &input, ITensor &axes) noexcept {
    return add<IUnsqueezeLayer>({&input, &axes});
  }

  IConvolutionLayer *addConvolution(ITensor &input, Size maps, DimsHW size, Weights kernel, Weights bias) noexcept {
    return addConvolutionNd(input, maps, size, kernel, bias);
  }
  IDeconvolutionLayer *addDeconvolution(ITensor &input, Size maps, DimsHW size, Weights kernel, Weights bias) noexcept {
    return addDeconvolutionNd(input, maps, size, kernel, bias);
  }
  IPoolingLayer *addPooling(ITensor &input, PoolingType type, DimsHW size) noexcept {
    return addPoolingNd(input, type, size);
  }
  IPaddingLayer *addPadding(ITensor &input, DimsHW before, DimsHW after) noexcept {
    return addPaddingNd(input, before, after);
  }
  IMatrixMultiplyLayer *addMatrixMultiply(ITensor &first, bool transposeFirst, ITensor &second,
                                          bool transposeSecond) noexcept {
    return addMatrixMultiply(first, static_cast<MatrixOperation>(transposeFirst), second,
                             static_cast<MatrixOperation>(transposeSecond));
  }
  IConcatenationLayer *addConcatenation(ITensor *const *inputs, int32_t size) noexcept {
    return add<IConcatenationLayer>(listed(inputs, size));
  }
  IEinsumLayer *addEinsum(ITensor *const *inputs, int32_t size, const char *equation) noexcept {
    return add<IEinsumLayer>(listed(inputs, size), {{"equation", equation}});
  }
  ILoop *addLoop() noexcept { return wrap<ILoop>(addConstruct(true)); }
  IIfConditional *addIfConditional() noexcept { return wrap<IIfConditional>(addConstruct(false)); }

  IPluginV2Layer *addPluginV2(ITensor *const *inputs, int32_t size, IPluginV2 &plugin) noexcept {
    if (plugin.getTensorRTVersion() == stoker_tensorrt::ForeignPlugin::kVersion)
      return addPlugin<IPluginV2Layer>(listed(inputs, size), 0,
                                       static_cast<stoker_tensorrt::ForeignPlugin &>(plugin).described);
    return addPlugin<IPluginV2Layer>(listed(inputs, size), 0, stoker_tensorrt::V2Adapter(plugin, false).described);
  }
  IPluginV3Layer *addPluginV3(ITensor *const *inputs, int32_t size, ITensor *const *shapeInputs,
                              int32_t shapeInputCount, IPluginV3 &plugin) noexcept {
    std::vector<const Handle *> all = listed(inputs, size);
    for (const Handle *input : listed(shapeInputs, shapeInputCount)) all.push_back(input);
    return addPlugin<IPluginV3Layer>(all, shapeInputs ? shapeInputCount : 0,
                                     stoker_tensorrt::V3Adapter(plugin, false).described);
  }

  const std::shared_ptr<stoker_tensorrt::NetworkState> stokerState;

 private:
  bool ok(stoker_error *error) const { return stokerNetwork->log.ok(error); }
  bool mark(ITensor &tensor, bool marked) {
    return ok(stoker_trt_mark_output(stokerObject, tensor.stokerObject, marked));
  }
  static std::string refitKey(const char *name) { return std::string("refittable.") + stoker_tensorrt::orEmpty(name); }
  static std::vector<const Handle *> listed(ITensor *const *tensors, int32_t size) {
    return std::vector<const Handle *>(tensors, tensors + (tensors && size > 0 ? size : 0));
  }

  stoker_trt_object *addConstruct(bool isLoop) {
    stoker_trt_object *made = nullptr;
    ok(stoker_trt_add_construct(stokerObject, isLoop, &made));
    return made;
  }

  template <class Kind>
  Kind *addPlugin(const std::vector<const Handle *> &inputs, int32_t shapeInputCount, stoker_trt_plugin plugin) {
    return add<Kind>(inputs, {{"plugin", static_cast<void *>(&plugin)}, {"shape_input_count", shapeInputCount}});
  }

  template <class... Kinds>
  ILayer *wrapAsOneOf(stoker_trt_object *layer, LayerType type) const {
    for (ILayer *made : {static_cast<ILayer *>(Kinds::stokerType() == type ? wrap<Kinds>(layer) : nullptr)...})
      if (made) return made;
    return wrap<ILayer>(layer);
  }

  IBuilder &builder_;
};

}  // namespace nvinfer1
