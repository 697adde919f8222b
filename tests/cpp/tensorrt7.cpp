// In the manner of TensorRT 7: C++11, destroy(), a logger without noexcept, and binding indices.
// `build` turns model.onnx into model.engine, and any other word runs that.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include "harness.h"

using namespace nvinfer1;

class Logger : public ILogger {
  void log(Severity severity, const char *msg) override {
    if (severity <= Severity::kWARNING) std::cerr << msg << std::endl;
  }
} gLogger;

// With no explicit-batch flag and no profile, parsing twice, and heeding neither result.
static int build() {
  IBuilder *builder = createInferBuilder(gLogger);
  INetworkDefinition *network = builder->createNetworkV2(0U);
  nvonnxparser::IParser *parser = nvonnxparser::createParser(*network, gLogger);
  const std::string model = readFile("model.onnx");
  parser->parse(model.data(), model.size());
  parser->parseFromFile("model.onnx", static_cast<int>(ILogger::Severity::kWARNING));
  network->markOutput(*network->getLayer(network->getNbLayers() - 1)->getOutput(0));
  parser->destroy();

  builder->setMaxBatchSize(1);
  builder->setMaxWorkspaceSize(1 << 20);
  ICudaEngine *engine = builder->buildCudaEngine(*network);
  builder->destroy();
  network->destroy();
  if (!engine) return 1;

  IHostMemory *plan = engine->serialize();
  engine->destroy();
  writeFile("model.engine", plan->data(), plan->size());
  plan->destroy();
  return 0;
}

// With no call to initLibNvInferPlugins.
static int run(const std::string &call) {
  const std::string plan = readFile("model.engine");
  IRuntime *runtime = createInferRuntime(gLogger);
  ICudaEngine *engine = runtime->deserializeCudaEngine(plan.data(), plan.size(), nullptr);
  runtime->destroy();
  if (!engine) return 1;

  IExecutionContext *context = engine->createExecutionContext();
  std::vector<Tensor> tensors;
  std::vector<void *> bindings;
  for (int i = 0; i < engine->getNbBindings(); i++) {
    tensors.emplace_back(i);
    EXPECT(engine->getBindingIndex(engine->getBindingName(i)) == i);
    if (engine->bindingIsInput(i)) EXPECT(context->setBindingDimensions(i, tensors[i].givenShape()));
    bindings.push_back(tensors[i].allocate(context->getBindingDimensions(i), engine->getBindingDataType(i),
                                           engine->bindingIsInput(i)));
  }
  engine->destroy();

  EXPECT(context->allInputDimensionsSpecified());
  EXPECT(call == "executeV2" ? context->executeV2(bindings.data())
                             : context->enqueueV2(bindings.data(), theStream(), nullptr));
  for (const Tensor &tensor : tensors) tensor.saveIfOutput();
  context->destroy();
  return 0;
}

int main(int, char **argv) { return argv[1] == std::string("build") ? build() : run(argv[1]); }
