#include "models/quantisation/module_pattern.hpp"

#include <fnmatch.h>

#include <regex>
#include <stdexcept>
#include <string_view>

namespace longwave {

ModulePattern module_pattern(const std::string& text) {
  constexpr std::string_view kRegex = "re:";
  constexpr size_t kLongestRegex = 4096;  // The parser recurses for each character.
  if (!text.starts_with(kRegex)) {
    return [glob = "*." + text + ".*"](const std::string& module) {
      return fnmatch(glob.c_str(), ("." + module + ".").c_str(), 0) == 0;
    };
  }
  if (text.size() > kLongestRegex) throw std::invalid_argument("it is too long");
  try {
    return [regex = std::regex(text.substr(kRegex.size()))](const std::string& module) {
      return std::regex_search(module, regex, std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace longwave
