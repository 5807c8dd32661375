cmake_minimum_required(VERSION 3.18)
project(tfpp LANGUAGES NONE)

# Without a compiler tfpp installs with only its portable engine. Any other failure stops the build.
# The kernel needs POSIX, so no compiler on Windows counts.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER OR WIN32)
  if("$ENV{TFPP_REQUIRE_KERNEL}")
    message(FATAL_ERROR "TFPP_REQUIRE_KERNEL is set, and there is no C++ compiler for the kernel.")
  endif()
  message(WARNING "There is no C++ compiler for the kernel, so tfpp is built without it.")
  return()
endif()
enable_language(CXX)

option(TFPP_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tfpp MODULE ${sources})
set_target_properties(tfpp PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tfpp PRIVATE .)
# Fused multiply-adds would round unigram scores differently from the oracles.
target_compile_options(tfpp PRIVATE -Wall -Wextra -Wshadow -ffp-contract=off
                                    $<$<BOOL:${TFPP_WERROR}>:-Werror>)
find_package(Threads REQUIRED)
target_link_libraries(tfpp PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS tfpp LIBRARY DESTINATION tfpp/kernel)
