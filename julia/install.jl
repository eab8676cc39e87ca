# Adds the package in this folder to the active Julia environment.
using Pkg

# It needs only the standard library, so nothing is to be downloaded, not even a first registry.
Pkg.offline(true)
empty!(Pkg.Registry.DEFAULT_REGISTRIES)
ENV["JULIA_PKG_SERVER"] = ""
Pkg.develop(path = @__DIR__)
using Einfold
println("Einfold ", Einfold.version(), " is installed.")
