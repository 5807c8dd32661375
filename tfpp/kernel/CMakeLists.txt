cmake_minimum_required(VERSION 3.18)
project(tfpp LANGUAGES CXX)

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
