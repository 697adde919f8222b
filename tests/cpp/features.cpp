// The rest of the TensorRT layer. The argument names a case, which reads model.onnx or model.engine.
#include <NvOnnxParser.h>

#include <map>

#include "checks.h"

using namespace nvinfer1;

struct Program {
  std::unique_ptr<IBuilder> builder{createInferBuilder(logger)};
  std::unique_ptr<INetworkDefinition> network{builder->createNetwork()};
  std::unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
  std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  std::unique_ptr<ICudaEngine> engine;
  std::unique_ptr<IExecutionContext> context;
  bool parsed = parser->parseFromFile("model.onnx", 0);

  // Leaves model.engine behind, and goes on with what that holds.
  bool build() {
    config->setBuilderOptimizationLevel(0);
    const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    if (plan) writeFile("model.engine", plan->data(), plan->size());
    return plan && load();
  }

  bool load() {
    const std::string plan = readFile("model.engine");
    engine.reset(
        std::unique_ptr<IRuntime>(createInferRuntime(logger))->deserializeCudaEngine(plan.data(), plan.size()));
    context.reset(engine ? engine->createExecutionContext() : nullptr);
    return context != nullptr;
  }

  void addProfile(const char *input, int low, int high) {
    IOptimizationProfile *profile = builder->createOptimizationProfile();
    config->addOptimizationProfile(profile);
    profile->setDimensions(input, OptProfileSelector::kMIN, Dims2{low, 3});
    profile->setDimensions(input, OptProfileSelector::kOPT, Dims2{high, 3});
    profile->setDimensions(input, OptProfileSelector::kMAX, Dims{2, {high, 3}});
  }
};

static void failedParse(Program &p) {
  EXPECT(!p.parsed && said("Frob") && p.parser->getNbErrors() == 1 && !p.parser->getError(1));
  EXPECT(p.parser->getError(0)->code() == nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);
  EXPECT(std::strstr(p.parser->getError(0)->desc(), "Twiddle"));
  EXPECT(!p.build() && said("Twiddle") && std::strstr(stoker::tensorrt::lastError(), "Frob"));
  EXPECT(!p.parser->parseFromFile("absent.onnx", 0) && !p.network->getInput(0) && said("Its parse failed"));
  EXPECT(!p.load() && said("empty"));
}

// ---- On y = Relu(Neg(x)), of shape [N,3] ----

static void mistakes(Program &p) {
  EXPECT(p.build() && said("host pointer") == !onGpu());
  void *bindings[] = {put(Floats(3)), put(Floats(3))};
  EXPECT(!p.context->allInputDimensionsSpecified());
  EXPECT(!p.context->executeV2(bindings) && said("input 'x' has the shape (-1, 3)"));
  EXPECT(!p.context->setInputShape("x", Dims2{1, 4}) && said("(1, 4)"));
  EXPECT(!p.context->setBindingDimensions(1, Dims2{1, 3}) && said("'y' is an output"));
  EXPECT(!p.context->setInputShape("x", Dims{9, {}}) && said("nbDims = 9"));
  EXPECT(p.context->setInputShape("x", Dims2{1, 3}) && p.context->setTensorAddress("x", bindings[0]));
  EXPECT(!p.context->enqueueV3(theStream()) && said("'y' has no address"));
  EXPECT(p.engine->getTensorShape("z").nbDims == -1 && said("no tensor 'z'; it has 0: 'x', 1: 'y'"));
  EXPECT(p.engine->getBindingIndex("z") == -1 && !p.engine->getBindingName(-1) && !p.engine->getIOTensorName(2));
  EXPECT(!p.context->setOptimizationProfile(1) && said("no profile 1"));
  p.addProfile("z", 1, 2);
  EXPECT(!p.build() && said("a profile names 'z', but the inputs are 'x'"));
  Program other;
  other.addProfile("x", 4, 2);
  EXPECT(!other.build() && said("kMIN <= kOPT"));
}

static const char kOddName[] = "bild \"\xC3\xA4\xF0\x9F\x94\xA5\"\\\n";

static void savedProfiles(Program &p) {
  EXPECT(p.load() && p.engine->getNbBindings() == 4 && p.engine->getNbIOTensors() == 2);
  EXPECT(p.engine->getBindingIndex(kOddName) == 0 && p.engine->getBindingIndex("y [profile 1]") == 3);
  EXPECT(sizes(p.engine->getProfileDimensions(2, 1, OptProfileSelector::kMIN)) == (Sizes{3, 3}));
  EXPECT(sizes(p.engine->getProfileShape(kOddName, 1, OptProfileSelector::kMAX)) == (Sizes{8, 3}));
  EXPECT(sizes(p.engine->getBindingDimensions(1)) == (Sizes{-1, 3}));
  void *bindings[] = {nullptr, nullptr, put(Floats{-1, -2, -3}), put(Floats(3))};
  EXPECT(!p.context->setBindingDimensions(0, Dims2{3, 3}) && said("beyond profile 0"));
  EXPECT(p.context->setOptimizationProfileAsync(1, theStream()) && p.context->setBindingDimensions(2, Dims2{1, 3}));
  EXPECT(p.context->executeV2(bindings) && holds(bindings[3], Floats{1, 2, 3}));
}

static void profiles(Program &p) {
  p.network->getInput(0)->setName(kOddName);
  p.addProfile(kOddName, 1, 2);
  p.addProfile(kOddName, 3, 8);
  EXPECT(p.build());
  savedProfiles(p);
}

static void savedHints(Program &p) {
  EXPECT(p.load() && sizes(p.engine->getProfileShape("x", 0, OptProfileSelector::kOPT)) == (Sizes{4, 3}));
}

static void fixedProfile(Program &p) {
  p.addProfile("x", 4, 4);
  EXPECT(p.build() && sizes(p.engine->getBindingDimensions(1)) == (Sizes{4, 3}));
}

static void batchesAndPointersChange(Program &p) {
  struct : IProfiler {
    int kernels = 0;
    void reportLayerTime(const char *name, float) override { kernels += name == std::string("h + y"); }
  } profiler;
  EXPECT(p.build());
  p.context->setProfiler(&profiler);
  for (int batch : {2, 4, 4}) {
    void *bindings[] = {put(Floats(3 * batch, -2)), put(Floats(3 * batch))};
    EXPECT(p.context->enqueue(batch, bindings, theStream(), nullptr) && holds(bindings[1], Floats(3 * batch, 2)));
    EXPECT(p.context->execute(batch, bindings));
  }
  EXPECT(profiler.kernels == 6);
}

static void edits(Program &p) {
  ITensor *inner = p.network->getLayer(0)->getOutput(0);
  p.network->getInput(0)->setDimensions(Dims2{1, 3});
  p.network->getInput(0)->setType(DataType::kHALF);
  p.network->unmarkOutput(*p.network->getOutput(0));
  p.network->markOutput(*inner);
  inner->setName("negated");
  EXPECT(p.build() && p.engine->getNbIOTensors() == 2 && sizes(p.engine->getTensorShape("negated")) == (Sizes{1, 3}));
  void *bindings[] = {put(std::vector<uint16_t>{0x3C00, 0xC000, 0x4200}), put(Floats(3))};
  EXPECT(p.context->execute(2, bindings) && said("batch_size=2 has no effect") &&
         holds(bindings[1], Floats{-1, 2, -3}));
}

static void timingCache(Program &p) {
  EXPECT(p.config->setTimingCache(*std::unique_ptr<ITimingCache>(p.config->createTimingCache(nullptr, 0)), false));
  EXPECT(p.build());
  const std::unique_ptr<IHostMemory> timings(p.config->getTimingCache()->serialize());
  EXPECT(timings && p.build() && !said("timing"));
}

template <class Kind, class Element = float>
struct Calibrator : Kind {
  std::vector<std::vector<Element>> batches;
  std::string cache;

  int getBatchSize() const override { return 2; }
  bool getBatch(void *bindings[], const char *names[], int count) override {
    if (batches.empty()) return false;
    if (batches.back().empty()) throw std::runtime_error("the disk is gone");
    EXPECT(count == 1 && names[0] == std::string("x"));
    bindings[0] = put(batches.back());
    batches.pop_back();
    return true;
  }
  const void *readCalibrationCache(size_t &size) override { return size = cache.size(), cache.data(); }
  void writeCalibrationCache(const void *bytes, size_t size) noexcept override {
    cache.assign(static_cast<const char *>(bytes), size);
  }
};

// The scales that the engine holds.
static std::string savedCache() {
  stoker_engine *engine;
  stoker_bytes *cache;
  EXPECT(!stoker_load("model.engine", nullptr, &engine) && !stoker_engine_calibration_cache(engine, "Kept", &cache));
  const std::string text = static_cast<const char *>(stoker_bytes_data(cache));
  stoker_bytes_release(cache);
  stoker_engine_release(engine);
  return text;
}

static void calibrator(Program &p) {
  Calibrator<IInt8MinMaxCalibrator> minMax;
  p.config->setFlag(BuilderFlag::kINT8);
  p.config->setInt8Calibrator(&minMax);
  EXPECT(!p.build() && said("got no samples"));
  minMax.batches = {{}};
  EXPECT(!p.build() && said("the disk is gone"));

  minMax.batches = {{1, 2, 3, 4, 5, 254}, {0, 0, 0, 0, -127, 0}};
  EXPECT(p.build() && minMax.cache == "TRT-100800-MinMaxCalibration\nx: 40000000\nh: 40000000\ny: 3f800000\n");
  minMax.batches = {{}};
  p.network->getOutput(0)->setDynamicRange(0, 63.5f);
  EXPECT(p.build() && savedCache() == "TRT-100800-Kept\nx: 40000000\nh: 40000000\ny: 3f000000\n");
  minMax.cache.resize(minMax.cache.size() - 3);
  EXPECT(!p.build() && said("line 4 of the calibration cache is cut short"));
}

static void calibrationProfile(Program &p) {
  Calibrator<IInt8LegacyCalibrator> legacy;
  legacy.batches = {{1, 2, 3, 4, 5, 6, 7, 8, 127}};
  p.addProfile("x", 1, 4);
  IOptimizationProfile *profile = p.builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims2{3, 3});
  EXPECT(p.config->setCalibrationProfile(profile) && p.config->getCalibrationProfile() == profile);
  p.config->setFlag(BuilderFlag::kINT8);
  p.config->setInt8Calibrator(&legacy);
  EXPECT(p.build() && legacy.cache.find("TRT-100800-LegacyCalibration\nx: 3f800000\n") == 0);
}

// ---- On models of their own ----

static void narrowCalibrator(Program &p) {
  Calibrator<IInt8EntropyCalibrator2, int32_t> entropy;
  entropy.batches = {{-127, 127}};
  p.builder->setInt8Mode(true);
  p.builder->setInt8Calibrator(&entropy);
  p.engine.reset(p.builder->buildCudaEngine(*p.network));
  EXPECT(p.engine && entropy.cache == "TRT-100800-EntropyCalibration2\ny: 3f800000\n");
}

static void outputAllocator(Program &p) {
  struct : IOutputAllocator {
    void *memory = nullptr;
    Sizes shape;
    void *reallocateOutput(const char *, void *, uint64_t size, uint64_t) noexcept override {
      return memory = upload(std::string(size, 0));
    }
    void notifyShape(const char *, const Dims &dims) noexcept override { shape = sizes(dims); }
  } allocator;
  EXPECT(p.build() && sizes(p.context->getTensorShape("at")) == (Sizes{1, -1}));
  EXPECT(p.context->setTensorAddress("x", put(Floats{0, 1, 0, 1})) && p.context->setOutputAllocator("at", &allocator));
  EXPECT(p.context->enqueueV3(theStream()) && holds(allocator.memory, Sizes{1, 3}));
  EXPECT(allocator.shape == (Sizes{1, 2}) && sizes(p.context->getTensorShape("at")) == allocator.shape);
}

static void shapeInput(Program &p) {
  const int32_t narrow[] = {2, 3};
  const int64_t wide[] = {3, 2};
  IOptimizationProfile *profile = p.builder->createOptimizationProfile();
  const int32_t most[] = {6, 6};
  EXPECT(profile->setShapeValues("shape", OptProfileSelector::kOPT, narrow, 2));
  EXPECT(profile->setShapeValues("shape", OptProfileSelector::kMAX, most, 2));
  EXPECT(p.config->addOptimizationProfile(profile) == 0 && p.build() && p.engine->isShapeBinding(1));

  const Floats x{1, 2, 3, 4, 5, 6};
  void *bindings[] = {put(x), nullptr, put(Floats(6))};
  EXPECT(!p.context->allInputShapesSpecified() && p.context->setInputShapeBinding(1, narrow));
  EXPECT(p.context->enqueueV2(bindings, theStream(), nullptr) && holds(bindings[2], x));
  EXPECT(sizes(p.context->getBindingDimensions(2)) == (Sizes{2, 3}));

  EXPECT(p.context->setTensorAddress("x", bindings[0]) && p.context->setTensorAddress("y", bindings[2]));
  EXPECT(p.context->setInputTensorAddress("shape", wide) && p.context->enqueueV3(theStream()));
  EXPECT(sizes(p.context->getTensorShape("y")) == (Sizes{3, 2}) && holds(bindings[2], x));
}

static void int64(Program &p) {
  void *narrow[] = {put(std::vector<int32_t>{1, -2}), put(std::vector<int32_t>(2))};
  EXPECT(p.build() && !p.context->executeV2(narrow) && said("STOKER_TENSORRT_MAJOR"));
  for (int index : {0, 1}) EXPECT(p.engine->getBindingDataType(index) == DataType::kINT32);
  EXPECT(p.engine->getTensorDataType("x") == DataType::kINT32);
  EXPECT(p.context->executeV2(narrow) && holds(narrow[1], std::vector<int32_t>{-1, 2}));

  void *wide[] = {put(Sizes{1LL << 40, -2}), put(Sizes(2))};
  EXPECT(p.load() && p.engine->getTensorDataType("x") == DataType::kINT64);
  EXPECT(!p.context->enqueueV2(wide, theStream(), nullptr) && said("'y' is INT64"));
  EXPECT(p.engine->getTensorDataType("y") == DataType::kINT64 && p.engine->getBindingDataType(1) == DataType::kINT64);
  EXPECT(p.context->executeV2(wide) && holds(wide[1], Sizes{-(1LL << 40), 2}));
}

// ---- With the library made of plugins.cpp: Positive(Doubled(Scaled(x))) ----

static void buildPlugins(Program &p) {
  IPluginRegistry &registry = *getPluginRegistry();
  EXPECT(!registry.getPluginCreator("Scaled", "1") && registry.loadLibrary("./plugins.so"));
  p.network.reset(p.builder->createNetworkV2(0));
  ITensor *x = p.network->addInput("x", DataType::kFLOAT, Dims2{-1, 3});
  const float factor = -2;
  const PluginField field("factor", &factor, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  for (const char *name : {"Scaled", "Doubled"}) {
    IPluginV2 *plugin = registry.getPluginCreator(name, "1")->createPlugin(name, &fields);
    IPluginV2Layer *layer = p.network->addPluginV2(&x, 1, *plugin);
    plugin->destroy();
    EXPECT(layer->getPlugin().getPluginType() == std::string(name));
    x = layer->getOutput(0);
  }
  EXPECT(sizes(x->getDimensions()) == (Sizes{-1, 6}));
  auto *creator = static_cast<IPluginCreatorV3One *>(registry.getCreator("Positive", "1"));
  const std::unique_ptr<IPluginV3> positive(creator->createPlugin("", &fields, TensorRTPhase::kBUILD));
  ITensor *y = p.network->addPluginV3(&x, 1, nullptr, 0, *positive)->getOutput(0);
  p.network->markOutput(*y);
  p.addProfile("x", 1, 4);
  EXPECT(p.build());
}

static void runPlugins(Program &p) {
  EXPECT(!p.load() && said("the plugin 'Doubled'") && getPluginRegistry()->loadLibrary("./plugins.so") && p.load());
  void *bindings[] = {put(Floats{1, -2, 3, -4, 5, 6}), put(Floats(12))};
  EXPECT(p.context->setInputShape("x", Dims2{2, 3}) && p.context->executeV2(bindings));
  EXPECT(sizes(p.context->getBindingDimensions(1)) == Sizes{4} && holds(bindings[1], Floats{4, 4, 8, 8, 0}));
}

// ---- On y = Softmax(x), along each axis in turn ----

// Hands out one block piece by piece.
struct Slab : IGpuAllocator {
  char *next = static_cast<char *>(upload(std::string(1 << 16, 0)));
  int held = 0;
  void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags) override {
    next += -reinterpret_cast<uintptr_t>(next) % alignment;
    return held++, (next += size) - size;
  }
  bool deallocate(void *) override { return held--, true; }
};

// It trusts that there is as much as it is asked for.
struct Reader : IStreamReader {
  std::string left = readFile("model.engine");
  int64_t read(void *destination, int64_t size) override {
    EXPECT(size <= int64_t(left.size()));
    return left.copy(static_cast<char *>(destination), size), left.erase(0, size), size;
  }
};

struct Errors : IErrorRecorder {
  std::vector<ErrorCode> codes;
  RefCount references = 0;
  int32_t getNbErrors() const override { return int32_t(codes.size()); }
  ErrorCode getErrorCode(int32_t index) const override { return codes[index]; }
  ErrorDesc getErrorDesc(int32_t) const override { return ""; }
  bool hasOverflowed() const override { return false; }
  void clear() override { codes.clear(); }
  bool reportError(ErrorCode code, ErrorDesc) override { return codes.push_back(code), false; }
  RefCount incRefCount() override { return ++references; }
  RefCount decRefCount() override { return --references; }
};

static void ownResources(Program &p) {
  p.addProfile("x", 1, 2);
  EXPECT(p.build());
  Slab slab, temporary;
  Reader reader;
  Errors errors;
  std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  runtime->setGpuAllocator(&slab), runtime->setErrorRecorder(&errors);
  p.engine.reset(runtime->deserializeCudaEngine(reader));
  EXPECT(p.engine && reader.left.empty());
  const size_t size = p.engine->getDeviceMemorySize();
  void *memory = upload(std::string(size, 0)), *bindings[] = {put(Floats(6)), put(Floats(6))};
  for (int kind = 0; kind < 3; kind++) {
    p.context.reset(p.engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED));
    EXPECT(p.context->setInputShape("x", Dims2{2, 3}) && p.context->updateDeviceMemorySizeForShapes() == size);
    const int before = slab.held;
    if (kind == 0) p.context->setDeviceMemoryV2(memory, int64_t(size));
    if (kind == 1) p.context->setTemporaryStorageAllocator(&temporary);
    EXPECT(p.context->executeV2(bindings) && holds(bindings[1], Floats(6, 0.5f)));
    EXPECT(temporary.held == (onGpu() && kind == 1) && slab.held - before == (onGpu() && kind == 2));
  }
  EXPECT(download(memory, size) != std::string(size, 0));
  EXPECT(!p.context->setInputShape("x", Dims2{3, 3}) &&
         errors.codes == std::vector<ErrorCode>{ErrorCode::kINVALID_ARGUMENT});
  p.context.reset(), p.engine.reset(), runtime.reset();
  EXPECT(!slab.held && !errors.references);
}

int main(int, char **argv) {
#define CASE(name) \
  { #name, name }
  const std::map<std::string, void (*)(Program &)> cases = {CASE(failedParse),
                                                            CASE(mistakes),
                                                            CASE(profiles),
                                                            CASE(savedProfiles),
                                                            CASE(savedHints),
                                                            CASE(fixedProfile),
                                                            CASE(batchesAndPointersChange),
                                                            CASE(edits),
                                                            CASE(timingCache),
                                                            CASE(calibrator),
                                                            CASE(calibrationProfile),
                                                            CASE(narrowCalibrator),
                                                            CASE(outputAllocator),
                                                            CASE(shapeInput),
                                                            CASE(int64),
                                                            CASE(ownResources),
                                                            CASE(buildPlugins),
                                                            CASE(runPlugins)};
  std::atexit([] { std::cerr << logger.text; });
  Program program;
  cases.at(argv[1])(program);
  return 0;
}
