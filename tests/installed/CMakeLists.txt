# A user's project, built against an installation by tests/python/test_installation.py.
cmake_minimum_required(VERSION 3.22)
project(einfold_user LANGUAGES ${LANGUAGE})

find_package(einfold 0.1 REQUIRED)
add_executable(user ${SOURCE})
target_link_libraries(user PRIVATE einfold::einfold)
target_compile_options(user PRIVATE -Wall -Wpedantic -Werror)
