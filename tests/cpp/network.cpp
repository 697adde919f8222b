// Networks built layer by layer, for TensorRT 8. Each call is made once, with values that show that its arguments and
// properties reach the core; what the layers compute is tested against NumPy, from Python.
#define STOKER_TENSORRT_MAJOR 8
#include <NvUtils.h>

#include <cmath>
#include <deque>

#include "checks.h"

using namespace nvinfer1;
using Op = ElementWiseOperation;

static_assert(NV_TENSORRT_VERSION == 8601 && sizeof Dims().d[0] == 4, "an old generation has narrow Dims");

struct Net {
  explicit Net(uint32_t flags) : n(builder->createNetworkV2(flags)) {}

  Weights weights(const Floats &values) {
    return floats.push_back(values), Weights{DataType::kFLOAT, floats.back().data(), int64_t(values.size())};
  }
  ITensor &constant(const Dims &shape, const Floats &values) {
    return *n->addConstant(shape, weights(values))->getOutput(0);
  }
  ITensor &integers(const Dims &shape, const Floats &values) {
    return *n->addCast(constant(shape, values), DataType::kINT32)->getOutput(0);
  }

  // Makes the layer's output one of the network's, and returns the layer for its properties to be set.
  template <class Layer>
  Layer &gives(const Floats &values, Layer *layer, int output = 0) {
    EXPECT(layer);
    n->markOutput(*n->addCast(*layer->getOutput(output), DataType::kFLOAT)->getOutput(0));
    expected.push_back(values);
    return *layer;
  }

  void check(const Floats &input, int batch = 1) {
    const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
    config->setBuilderOptimizationLevel(0);
    const std::unique_ptr<ICudaEngine> engine(builder->buildEngineWithConfig(*n, *config));
    EXPECT(engine);
    std::vector<void *> bindings{put(input)};
    for (const Floats &values : expected) bindings.push_back(put(Floats(values.size() + 1, -7)));
    EXPECT(std::unique_ptr<IExecutionContext>(engine->createExecutionContext())->execute(batch, bindings.data()));
    for (size_t i = 0; i < expected.size(); i++) {
      expected[i].push_back(-7);
      Floats found(expected[i].size());
      std::memcpy(found.data(), download(bindings[i + 1], 4 * found.size()).data(), 4 * found.size());
      logger.text = "at output " + std::to_string(i);
      for (size_t k = 0; k < found.size(); k++) EXPECT(std::fabs(found[k] - expected[i][k]) < 2e-3);
    }
  }

  std::unique_ptr<IBuilder> builder{createInferBuilder(logger)};
  std::unique_ptr<INetworkDefinition> n;
  std::deque<Floats> floats;
  std::vector<Floats> expected;
};

static void windows(Net &t, ITensor &x) {
  INetworkDefinition &n = *t.n;
  const Weights none{};
  auto &conv = t.gives({11, 13, 13, 17}, n.addConvolutionNd(x, 1, DimsHW{1, 2}, t.weights({1, 1}), t.weights({10})));
  conv.setPrePadding(DimsHW{0, 1});
  EXPECT(sizes(conv.getPostPadding()) == (Sizes{0, 0}) && conv.getKernelSize().w() == 2 &&
         conv.getBiasWeights().count == 1);
  t.gives({2, 0, 4, 6, 0, 8}, n.addDeconvolution(x, 1, DimsHW{1, 1}, t.weights({2}), none)).setStride(DimsHW{1, 2});
  t.gives({2, 3}, n.addPoolingNd(x, PoolingType::kMAX, DimsHW{2, 1})).setPoolingType(PoolingType::kAVERAGE);
  t.gives({-2}, n.addFullyConnected(x, 1, t.weights({1, -1, 1, -1}), none));
  t.gives({9, 25, 49, 81}, n.addScale(x, ScaleMode::kUNIFORM, t.weights({1}), t.weights({2}), t.weights({2})));
  t.gives({2, 4, 4, 6}, n.addScaleNd(x, ScaleMode::kCHANNEL, t.weights({1, 2}), none, none, 3));
  t.gives({0.5f, 0.4f, 0.3f, 4.f / 17}, n.addLRN(x, 1, 1, 1, 1));
  t.gives({0, 1, 0, 3}, n.addPadding(x, DimsHW{0, 1}, DimsHW{0, -1}));
  auto &resize = t.gives({1, 1.5f, 2, 3, 3.5f, 4}, n.addResize(x));
  resize.setScales(Floats{1, 1, 1, 1.5f}.data(), 4);
  resize.setResizeMode(ResizeMode::kLINEAR);
  resize.setAlignCorners(true);
  t.gives({2}, n.addGridSample(x, t.constant(Dims4{1, 1, 1, 2}, {1, -1}))).setAlignCorners(true);
}

static void layers() {
  Net t(1);
  INetworkDefinition &n = *t.n;
  ITensor &x = *n.addInput("x", DataType::kFLOAT, Dims4{1, 1, 2, 2});
  windows(t, x);
  auto &flat = t.gives({1, 2, 3, 4}, n.addShuffle(x));
  flat.setReshapeDimensions(Dims2{-1, 2});
  ITensor &m = *flat.getOutput(0), &picks = t.integers(Dims{1, {2}}, {1, 0}), &one = t.constant(Dims2{1, 1}, {1});
  EXPECT(sizes(m.getDimensions()) == (Sizes{2, 2}) && n.getLayer(0)->getType() == LayerType::kCONVOLUTION);
  t.gives({1, 3, 2, 4}, n.addShuffle(m)).setFirstTranspose(Permutation{{1, 0}});
  auto &clip = t.gives({2, 2, 3, 3}, n.addActivation(m, ActivationType::kCLIP));
  clip.setAlpha(2), clip.setBeta(3);
  ITensor &minus = *t.gives({-1, -2, -3, -4}, n.addUnary(m, UnaryOperation::kNEG)).getOutput(0);
  t.gives({-1, -4, -9, -16}, n.addParametricReLU(minus, m));
  t.gives({-1, 2, 3, 4}, n.addSelect(*n.addElementWise(m, one, Op::kGREATER)->getOutput(0), m, minus));
  t.gives({3, 7}, n.addReduce(m, ReduceOperation::kSUM, 2, false));
  t.gives({1, 1}, n.addTopK(m, TopKOperation::kMAX, 1, 1), 1);
  t.gives({0.269f, 0.731f, 0.269f, 0.731f}, n.addSoftMax(m)).setAxes(2);
  t.gives({1, 0, 0.269f, 0.731f}, n.addRaggedSoftMax(m, t.integers(Dims2{2, 1}, {1, 2})));
  t.gives({0, 2, 0, 2}, n.addNormalization(m, one, one, 2));
  t.gives({0, 1, 0, 3}, n.addCumulative(m, t.integers(Dims{}, {1}), CumulativeOperation::kSUM, true, false));
  t.gives({5, 11, 11, 25}, n.addMatrixMultiply(m, MatrixOperation::kNONE, m, MatrixOperation::kTRANSPOSE));
  ITensor *both[] = {&m, &minus};
  t.gives({-5, -25}, n.addEinsum(both, 2, "ij,ij->i"));
  t.gives({1, 2, -1, -2, 3, 4, -3, -4}, n.addConcatenation(both, 2)).setAxis(1);
  t.gives({4, 3, 4}, n.addSlice(m, Dims2{1, 1}, Dims2{1, 3}, Dims2{1, 1})).setMode(SliceMode::kWRAP);
  t.gives({2, 1, 4, 3}, n.addGather(m, picks, 1));
  t.gives({3}, n.addGatherV2(m, picks, GatherMode::kND));
  t.gives({1, 2, 9, 4}, n.addScatter(m, picks, t.constant(Dims{}, {9}), ScatterMode::kND));
  t.gives({5, 6, 6, 5}, n.addOneHot(picks, t.constant(Dims{1, {2}}, {5, 6}), t.integers(Dims{}, {2}), -1));
  t.gives({2, 1, 3, 4}, n.addReverseSequence(m, t.integers(Dims{1, {2}}, {2, 1})));
  t.gives({0}, n.addNonZero(picks));
  t.gives(
      {2, 1, 2},
      n.addShape(*n.addUnsqueeze(*n.addSqueeze(x, picks)->getOutput(0), t.integers(Dims{1, {1}}, {1}))->getOutput(0)));
  t.gives({0, 3, 6}, n.addFill(Dims{1, {3}}, FillOperation::kLINSPACE)).setBeta(3);
  t.gives({0, 3, 3, 3},
          n.addDequantize(*n.addQuantize(m, t.constant(Dims{}, {3}))->getOutput(0), t.constant(Dims{}, {3})));
  ITensor &unit = t.constant(Dims{}, {1});
  ILayer &blocks = *n.addDynamicQuantize(t.constant(Dims2{1, 4}, {12, 2, -8, 0}), 1, 4, DataType::kFP4, DataType::kFP8);
  blocks.setInput(1, unit);
  ITensor &scales = *n.addDequantize(*blocks.getOutput(1), unit, DataType::kFLOAT)->getOutput(0);
  t.gives({12, 2, -8, 0}, n.addDequantize(*blocks.getOutput(0), scales, DataType::kFLOAT));
  t.gives({0, 0, 1}, n.addNMS(t.constant(Dims3{1, 2, 4}, {0, 0, 1, 1, 0, 0, 1, 1}), t.constant(Dims3{1, 2, 1}, {1, 2}),
                              t.integers(Dims{}, {2})));
  auto &rnn = t.gives({3, 13}, n.addRNNv2(*n.addIdentity(m)->getOutput(0), 1, 1, 2, RNNOperation::kRELU));
  rnn.setWeightsForGate(0, RNNGateType::kINPUT, true, t.weights({1, 1}));
  rnn.setWeightsForGate(0, RNNGateType::kINPUT, false, t.weights({2}));
  EXPECT(!n.addInput("x", DataType::kFLOAT, Dims{}) && said("input 'x' already") && !n.addConcatenation(nullptr, 2));
  t.check({1, 2, 3, 4});
}

static void control() {
  Net t(1);
  INetworkDefinition &n = *t.n;
  ITensor &x = *n.addInput("x", DataType::kFLOAT, Dims{1, {3}}), &count = t.integers(Dims{}, {3}),
          &zero = t.constant(Dims{}, {0});
  ILoop &loop = *n.addLoop();
  loop.addTripLimit(count, TripLimit::kCOUNT);
  IRecurrenceLayer &total = *loop.addRecurrence(zero);
  ITensor &item = *loop.addIterator(x)->getOutput(0);
  IIfConditional &branch = *n.addIfConditional();
  branch.setCondition(*n.addElementWise(item, zero, Op::kLESS)->getOutput(0));
  ITensor &size =
      *branch.addOutput(*n.addUnary(*branch.addInput(item)->getOutput(0), UnaryOperation::kNEG)->getOutput(0), item)
           ->getOutput(0);
  total.setInput(1, *n.addElementWise(*total.getOutput(0), size, Op::kSUM)->getOutput(0));
  t.gives({6}, loop.addLoopOutput(*total.getOutput(0), LoopOutput::kLAST_VALUE));
  t.gives({3, 2, 1}, loop.addLoopOutput(size, LoopOutput::kREVERSE)).setInput(1, count);
  EXPECT(!std::strcmp(n.addAssertion(*n.addElementWise(count, count, Op::kEQUAL)->getOutput(0), "so")->getMessage(),
                      "so"));
  EXPECT(total.getLoop() == &loop);
  t.check({1, -2, 3});
}

static void implicitBatch() {
  Net t(0);
  t.builder->setMaxBatchSize(2);
  ITensor &x = *t.n->addInput("x", DataType::kFLOAT, Dims3{1, 1, 2});
  IPluginCreator &creator = *getPluginRegistry()->getPluginCreator("ResizeNearest_TRT", "1");
  const PluginField scale("scale", t.weights({2}).values, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &scale};
  const std::unique_ptr<IPluginV2> plugin(creator.createPlugin("", &fields));
  ITensor *both[] = {&x, &t.constant(Dims3{1, 1, 2}, {8, 9})};
  t.gives({1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4}, t.n->addPluginV2(both, 1, *plugin));
  EXPECT(sizes(t.gives({1, 2, 8, 9, 3, 4, 8, 9}, t.n->addConcatenation(both, 2)).getOutput(0)->getDimensions()) ==
         (Sizes{2, 1, 2}));
  t.check({1, 2, 3, 4}, 2);
}

static void refit() {
  Net t(1);
  Floats kernel{1, 2, 3, 4};
  ILayer &layer = t.gives({}, t.n->addFullyConnected(*t.n->addInput("x", DataType::kFLOAT, Dims4{1, 2, 1, 1}), 2,
                                                     t.weights(kernel), Weights{}));
  const std::unique_ptr<IBuilderConfig> config(t.builder->createBuilderConfig());
  config->setFlag(BuilderFlag::kREFIT);
  const std::unique_ptr<ICudaEngine> engine(t.builder->buildEngineWithConfig(*t.n, *config));
  const std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  const char *name = nullptr;
  WeightsRole role = WeightsRole::kANY;
  EXPECT(engine->isRefittable() && refitter->getAll(1, &name, &role) == 1 && !std::strcmp(name, layer.getName()));
  EXPECT(utils::transposeSubBuffers(kernel.data(), DataType::kFLOAT, 1, 2, 2));
  EXPECT(refitter->setWeights(name, role, t.weights(kernel)) && refitter->refitCudaEngine());
  void *bindings[] = {put(Floats{1, 10}), put(Floats(2))};
  EXPECT(std::unique_ptr<IExecutionContext>(engine->createExecutionContext())->executeV2(bindings));
  EXPECT(holds(bindings[1], Floats{31, 42}));
}

int main(int, char **argv) {
  const std::map<std::string, void (*)()> cases = {
      {"layers", layers}, {"control", control}, {"implicitBatch", implicitBatch}, {"refit", refit}};
  std::atexit([] { std::cerr << logger.text; });
  cases.at(argv[1])();
  return 0;
}
