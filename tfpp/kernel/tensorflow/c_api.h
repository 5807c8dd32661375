// Declares the parts of TensorFlow's C API that the kernel uses, and looks them up in the running
// process. The kernel therefore builds without TensorFlow, and one binary serves every version.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace tfpp::c_api {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct Construction;
struct Context;
struct ShapeContext;
struct TString {
  char opaque[24];
};

enum DataType { kFloat = 1, kInt32 = 3, kUint8 = 4, kInt64 = 9, kBool = 10 };
enum StatusCode { kOk = 0, kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };

class CApi {
  void* const library_ = open_loaded();
  const char* missing_ = nullptr;

  static void* open_loaded() {
    for (const char* name : {"libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib"}) {
      if (void* library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return library;
    }
    return RTLD_DEFAULT;
  }

  template <typename Function>
  Function* bind(const char* name) {
    void* address = dlsym(library_, name);
    if (address == nullptr) missing_ = name;
    return reinterpret_cast<Function*>(address);
  }

 public:
  // The name of a function that this TensorFlow lacks, or null.
  const char* missing() const { return missing_; }

#define TFPP_BIND(name, ...) std::add_pointer_t<__VA_ARGS__> name = bind<__VA_ARGS__>("TF_" #name)
  TFPP_BIND(NewStatus, Status*());
  TFPP_BIND(DeleteStatus, void(Status*));
  TFPP_BIND(SetStatus, void(Status*, StatusCode, const char*));
  TFPP_BIND(GetCode, StatusCode(const Status*));
  TFPP_BIND(Message, const char*(const Status*));
  TFPP_BIND(NewOpDefinitionBuilder, OpBuilder*(const char*));
  TFPP_BIND(OpDefinitionBuilderAddInput, void(OpBuilder*, const char*));
  TFPP_BIND(OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*));
  TFPP_BIND(OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*));
  TFPP_BIND(OpDefinitionBuilderSetShapeInferenceFunction,
            void(OpBuilder*, void (*)(ShapeContext*, Status*)));
  TFPP_BIND(ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Status*));
  TFPP_BIND(RegisterOpDefinition, void(OpBuilder*, Status*));
  TFPP_BIND(NewKernelBuilder, KernelBuilder*(const char*, const char*, void* (*)(Construction*),
                                             void (*)(void*, Context*), void (*)(void*)));
  TFPP_BIND(RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*));
  TFPP_BIND(OpKernelConstruction_GetAttrSize,
            void(Construction*, const char*, int32_t*, int32_t*, Status*));
  TFPP_BIND(OpKernelConstruction_GetAttrString,
            void(Construction*, const char*, char*, size_t, Status*));
  TFPP_BIND(OpKernelConstruction_GetAttrBool, void(Construction*, const char*, uint8_t*, Status*));
  TFPP_BIND(OpKernelConstruction_GetAttrInt64, void(Construction*, const char*, int64_t*, Status*));
  TFPP_BIND(OpKernelConstruction_GetAttrFloat, void(Construction*, const char*, float*, Status*));
  TFPP_BIND(OpKernelConstruction_Failure, void(Construction*, Status*));
  TFPP_BIND(OpKernelContext_Failure, void(Context*, Status*));
  TFPP_BIND(GetInput, void(Context*, int, Tensor**, Status*));
  TFPP_BIND(AllocateOutput, Tensor*(Context*, int, DataType, const int64_t*, int, size_t, Status*));
  TFPP_BIND(DeleteTensor, void(Tensor*));
  TFPP_BIND(TensorData, void*(const Tensor*));
  TFPP_BIND(NumDims, int(const Tensor*));
  TFPP_BIND(Dim, int64_t(const Tensor*, int));
  TFPP_BIND(TensorElementCount, int64_t(const Tensor*));
  TFPP_BIND(StringGetDataPointer, const char*(const TString*));
  TFPP_BIND(StringGetSize, size_t(const TString*));
#undef TFPP_BIND
};

inline const CApi tf;

}  // namespace tfpp::c_api
