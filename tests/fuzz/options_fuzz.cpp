// The variable EINFOLD_CONFIG, and through it every option's value; and the command's shapes.
#include <cstdlib>

#include "arguments.h"
#include "device/plugins.h"
#include "harness.h"
#include "machine/settings.h"

// --gpus asks which vendor's are here, which would load the plug-ins.
einfold::Place einfold::gpu_place() { return Place::cuda; }
std::string_view einfold::backend_name(Place /*place*/) { return "cuda"; }

void einfold::fuzz::parse(std::string_view input) {
  const std::string text(input);
  if (text.starts_with("shape ")) {
    for (const Index extent : cli::parse_shape(text.substr(6))) require(extent >= 0);
    return;
  }
  // setenv would keep a copy of every value.
  static std::string variable;
  unsetenv("EINFOLD_CONFIG");
  variable = "EINFOLD_CONFIG=" + text;
  putenv(variable.data());
  const Settings settings = *resolve_settings({});
  for (const auto& amount : {settings.host_memory, settings.device_memory}) {
    require(!amount || (amount->of(GiB) >= 0 && amount->of(GiB) <= size_limit));
  }
}
