#include "emulator/run_kernel.hpp"

#include <vector>

namespace longwave::emu {

Counters run_kernel(Emulator& device, std::span<const std::byte> code_object,
                    const std::string& name, const hip::LaunchShape& shape,
                    std::span<const std::span<std::byte>> arguments) {
  const hip::Kernel kernel = device.load(code_object, name);
  const std::span<const Parameter> parameters = device.parameters(kernel);
  const size_t count = arguments.size();
  if (count != parameters.size()) {
    throw std::invalid_argument(name + " takes " + std::to_string(parameters.size()) +
                                " arguments, not " + std::to_string(count));
  }
  std::vector<hip::Allocation> buffers(count);
  std::vector<void*> addresses(count);
  std::vector<const void*> values(count);
  for (size_t i = 0; i < count; ++i) {
    const std::span<std::byte> bytes = arguments[i];
    if (parameters[i].kind == "global_buffer") {
      buffers[i] = device.allocate(bytes.size());
      addresses[i] = buffers[i].get();
      device.upload(addresses[i], bytes.data(), bytes.size());
      values[i] = static_cast<const void*>(&addresses[i]);
    } else if (bytes.size() == parameters[i].bytes) {
      values[i] = bytes.data();
    } else {
      throw std::invalid_argument("argument " + std::to_string(i) + " of " + name +
                                  " is a value of " + std::to_string(parameters[i].bytes) +
                                  " bytes, not " + std::to_string(bytes.size()));
    }
  }
  device.launch(kernel, shape, values);
  for (size_t i = 0; i < count; ++i) {
    if (buffers[i]) device.download(arguments[i].data(), addresses[i], arguments[i].size());
  }
  return device.take_counters();
}

}  // namespace longwave::emu
