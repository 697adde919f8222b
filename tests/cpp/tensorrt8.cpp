// In the manner of TensorRT 8.5 and later: smart pointers, a noexcept logger, and tensor names.
// `build` turns model.onnx into model.engine, and any other word runs that.
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include "harness.h"

using namespace nvinfer1;

// A windowed program has no console, and so asks for the reason afterwards.
class SilentLogger : public ILogger {
  void log(Severity, AsciiChar const *) noexcept override {}
};

static int failure() {
  std::cerr << stoker::tensorrt::lastError() << "\n";
  return 1;
}

static int build() {
  SilentLogger logger;
  initLibNvInferPlugins(&logger, "");
  const auto explicitBatch = 1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
  const std::unique_ptr<IBuilder> builder{createInferBuilder(logger)};
  const std::unique_ptr<INetworkDefinition> network{builder->createNetworkV2(explicitBatch)};
  const std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  if (!parser->parseFromFile("model.onnx", 0)) return failure();

  const std::unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1U << 20);
  config->setProfileStream(theStream());
  config->clearFlag(BuilderFlag::kTF32);
  config->setBuilderOptimizationLevel(0);
  const std::unique_ptr<IHostMemory> plan{builder->buildSerializedNetwork(*network, *config)};
  if (!plan) return failure();
  writeFile("model.engine", plan->data(), plan->size());
  return 0;
}

// The logger and the runtime die before the engine.
static std::shared_ptr<ICudaEngine> load() {
  const auto logger = std::make_unique<SilentLogger>();
  const std::string plan = readFile("model.engine");
  const std::unique_ptr<IRuntime> runtime{createInferRuntime(*logger)};
  return std::shared_ptr<ICudaEngine>{runtime->deserializeCudaEngine(plan.data(), plan.size())};
}

static int run(const std::string &call) {
  const std::shared_ptr<ICudaEngine> engine = load();
  if (!engine) return failure();

  const std::unique_ptr<IExecutionContext> context{engine->createExecutionContext()};
  std::vector<Tensor> tensors;
  std::vector<void *> addresses;
  for (int32_t i = 0; i < engine->getNbIOTensors(); i++) {
    char const *name = engine->getIOTensorName(i);
    const bool isInput = engine->getTensorIOMode(name) == TensorIOMode::kINPUT;
    Tensor &tensor = tensors.emplace_back(i);
    if (isInput && !context->setInputShape(name, tensor.givenShape())) return failure();
    addresses.push_back(tensor.allocate(context->getTensorShape(name), engine->getTensorDataType(name), isInput));
    context->setTensorAddress(name, addresses.back());
  }
  if (!(call == "executeV2" ? context->executeV2(addresses.data()) : context->enqueueV3(theStream()))) return failure();
  for (const Tensor &tensor : tensors) tensor.saveIfOutput();
  return 0;
}

int main(int, char **argv) { return argv[1] == std::string("build") ? build() : run(argv[1]); }
