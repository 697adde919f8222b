// Turns an ONNX model into an engine file. It is a plain TensorRT program: only CMakeLists.txt knows of Stoker.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <fstream>
#include <iostream>
#include <memory>

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char *message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << "\n";
  }
};

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: convert MODEL ENGINE\n";
    return 2;
  }
  Logger logger;
  std::unique_ptr<nvinfer1::IBuilder> builder(nvinfer1::createInferBuilder(logger));
  std::unique_ptr<nvinfer1::INetworkDefinition> network(builder->createNetworkV2(0));
  std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  if (!parser->parseFromFile(argv[1], static_cast<int>(Logger::Severity::kWARNING))) return 1;

  std::unique_ptr<nvinfer1::IBuilderConfig> config(builder->createBuilderConfig());
  config->setFlag(nvinfer1::BuilderFlag::kFP16);
  std::unique_ptr<nvinfer1::IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  if (!plan) return 1;

  std::ofstream file(argv[2], std::ios::binary);
  if (!file.write(static_cast<const char *>(plan->data()), static_cast<std::streamsize>(plan->size())).flush()) {
    std::cerr << "cannot write " << argv[2] << "\n";
    return 1;
  }
  return 0;
}
