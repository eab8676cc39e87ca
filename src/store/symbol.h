// A function of a library that is loaded at run time.
#pragma once

#include <dlfcn.h>

#include <string>

namespace einfold {

template <class Signature>
class Symbol;

template <class Result, class... Arguments>
class Symbol<Result(Arguments...)> {
 public:
  // If the library lacks the function, `failure` says so, unless it holds an earlier failure.
  Symbol(void* library, const char* name, std::string& failure)
      : function_(library == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(library, name))) {
    if (function_ == nullptr && failure.empty()) failure.append("it lacks ").append(name);
  }

  Result operator()(Arguments... arguments) const { return function_(arguments...); }

 private:
  using Function = Result (*)(Arguments...);
  Function function_;
};

}  // namespace einfold
