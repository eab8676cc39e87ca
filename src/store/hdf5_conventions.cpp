#include "store/hdf5_conventions.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/errors.h"

namespace einfold {
namespace {

bool has_attribute(const Hdf5Session& h5, Hdf5Library::Id dataset, const char* attribute,
                   const std::string& owner = ".") {
  return h5->has_attribute(dataset, owner.c_str(), attribute, Hdf5Library::defaults) > 0;
}

// Nothing unless the attribute is one number.
std::optional<double> number_in(Hdf5Session& h5, Hdf5Library::Id dataset, const char* name) {
  const auto attribute = h5.own(h5->open_attribute(dataset, name, Hdf5Library::defaults));
  double value = 0;
  if (h5->elements(h5.own(h5->attribute_space(attribute))) != 1 ||
      h5->read_attribute(attribute, h5.constant("H5T_NATIVE_DOUBLE"), &value) < 0)
    return std::nullopt;
  return value;
}

// Those of netCDF's attributes that change some value, such as "scale_factor=0.01".
std::vector<std::string> netcdf_attributes(Hdf5Session& h5, Hdf5Library::Id dataset) {
  std::vector<std::string> found;
  for (const auto& [name, neutral] : {std::pair{"scale_factor", 1.0},
                                      {"add_offset", 0.0},
                                      {"_FillValue", NAN},
                                      {"missing_value", NAN},
                                      {"_Unsigned", NAN}}) {
    if (!has_attribute(h5, dataset, name)) continue;
    const std::optional<double> value = number_in(h5, dataset, name);
    if (value && (*value == neutral || std::isnan(*value))) continue;
    found.push_back(value ? concat(name, "=", format_number(*value, 7)) : name);
  }
  return found;
}

}  // namespace

std::vector<std::string> doubts_about(Hdf5Session& h5, Hdf5Library::Id dataset,
                                      const std::string& path, const std::string& name,
                                      const std::vector<Hdf5Library::Size>& extents) {
  if (has_attribute(h5, dataset, "MATLAB_empty"))
    fail_value(h5.source(),
               " is an empty array of MATLAB's, of which the file holds only the shape.");

  std::vector<std::string> doubts;
  // Octave makes a group of each variable.
  const bool is_octaves =
      name.ends_with("/value") &&
      has_attribute(h5, dataset, "OCTAVE_NEW_FORMAT", concat("/", name.substr(0, name.rfind('/'))));
  const bool has_order = extents.size() > 1 && std::ranges::max(extents) > 1;
  if (has_order && (is_octaves || has_attribute(h5, dataset, "MATLAB_class"))) {
    const char* writer = is_octaves ? "Octave" : "MATLAB";
    std::string labels;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      labels += static_cast<char>(axis < 18 ? 'i' + axis : 'A' + axis - 18);
    doubts.push_back(concat(h5.source(), " is read as the transpose of ", writer,
                            "'s array: its dimensions are reversed, ",
                            "as h5py shows them.\n  For ", writer,
                            "'s order, contract it with the subscripts '",
                            std::string(labels.rbegin(), labels.rend()), "->", labels, "' first."));
  }
  if (const std::vector<std::string> found = netcdf_attributes(h5, dataset); !found.empty()) {
    doubts.push_back(concat(
        h5.source(), " is read as it is stored, without netCDF's ", join(found, ", "),
        ".\n  The values are stored * scale_factor + add_offset, and fill values are missing. ",
        "To have that applied, pass netCDF4.Dataset('", path, "')['", name, "'] in Python."));
  }
  return doubts;
}

}  // namespace einfold
