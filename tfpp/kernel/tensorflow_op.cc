// The op TfppTokenize. This file alone knows TensorFlow, and only its C API, which it finds in the
// running process: the kernel builds without TensorFlow, and one binary serves every version.
#include <dlfcn.h>

#include <cstdio>
#include <initializer_list>
#include <string>

#include "shared_tokenizer.h"

namespace tfpp {
namespace {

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

enum DataType { kInt32 = 3, kInt64 = 9 };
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
  TFPP_BIND(OpKernelConstruction_Failure, void(Construction*, Status*));
  TFPP_BIND(OpKernelContext_Failure, void(Context*, Status*));
  TFPP_BIND(GetInput, void(Context*, int, Tensor**, Status*));
  TFPP_BIND(AllocateOutput, Tensor*(Context*, int, DataType, const int64_t*, int, size_t, Status*));
  TFPP_BIND(DeleteTensor, void(Tensor*));
  TFPP_BIND(TensorData, void*(const Tensor*));
  TFPP_BIND(TensorElementCount, int64_t(const Tensor*));
  TFPP_BIND(StringGetDataPointer, const char*(const TString*));
  TFPP_BIND(StringGetSize, size_t(const TString*));
#undef TFPP_BIND
};

const CApi tf;

using OwnedStatus = std::unique_ptr<Status, void (*)(Status*)>;
using OwnedTensor = std::unique_ptr<Tensor, void (*)(Tensor*)>;

// TensorFlow has put the cause into the status.
struct StatusFailure {};

void check_status(const Status* status) {
  if (tf.GetCode(status) != kOk) throw StatusFailure();
}

// Runs `body(status)`, and hands any failure to `report(status)`; no exception reaches TensorFlow.
template <typename Body, typename Report>
void guarded(Body body, Report report) {
  const OwnedStatus status(tf.NewStatus(), tf.DeleteStatus);
  try {
    return body(status.get());
  } catch (const StatusFailure&) {
  } catch (const Error& error) {
    tf.SetStatus(status.get(), kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    tf.SetStatus(status.get(), kResourceExhausted, "tfpp: out of memory while tokenizing.");
  } catch (const std::exception& error) {
    tf.SetStatus(status.get(), kInternal, error.what());
  }
  report(status.get());
}

class TokenizeKernel {
 public:
  TokenizeKernel(Construction* construction, Status* status) {
    int32_t list_size = 0, size = 0;
    tf.OpKernelConstruction_GetAttrSize(construction, "digest", &list_size, &size, status);
    check_status(status);
    digest_.resize(size);
    tf.OpKernelConstruction_GetAttrString(construction, "digest", digest_.data(), size, status);
    check_status(status);
    int64_t limit = 0;
    tf.OpKernelConstruction_GetAttrInt64(construction, "limit", &limit, status);
    check_status(status);
    const auto flag = [&](const char* name) {
      uint8_t value = 0;
      tf.OpKernelConstruction_GetAttrBool(construction, name, &value, status);
      check_status(status);
      return value != 0;
    };
    options_ = {flag("parse_special"), flag("with_offsets"),
                limit < 0 ? SIZE_MAX : static_cast<size_t>(limit)};
  }

  void compute(Context* context, Status* status) const {
    const OwnedTensor texts = input(context, 0, status), stored = input(context, 1, status);
    const auto tokenizer =
        SharedTokenizer::get(digest_, {static_cast<const char*>(tf.TensorData(stored.get())),
                                       static_cast<size_t>(tf.TensorElementCount(stored.get()))});
    const auto* strings = static_cast<const TString*>(tf.TensorData(texts.get()));
    const int64_t count = tf.TensorElementCount(texts.get());

    SharedTokenizer::Call call(*tokenizer, options_);
    const Workspace::Results& results = call.results();
    Buffer<int64_t> row_splits;
    row_splits.room(count + 1);
    row_splits.push(0);
    for (int64_t index = 0; index < count; ++index) {
      call.encode({tf.StringGetDataPointer(&strings[index]), tf.StringGetSize(&strings[index])});
      row_splits.push(results.ids.size());
    }
    output(context, 0, kInt32, results.ids, status);
    output(context, 1, kInt64, row_splits, status);
    output(context, 2, kInt32, results.offsets, status);
    output(context, 3, kInt32, results.word_ids, status);
  }

 private:
  static OwnedTensor input(Context* context, int index, Status* status) {
    Tensor* tensor = nullptr;
    tf.GetInput(context, index, &tensor, status);
    OwnedTensor owned(tensor, tf.DeleteTensor);
    check_status(status);
    return owned;
  }

  template <typename T>
  static void output(Context* context, int index, DataType type, const Buffer<T>& values,
                     Status* status) {
    const int64_t shape[] = {static_cast<int64_t>(values.size()), 2};
    const int rank = std::is_same_v<T, Span> ? 2 : 1;
    const size_t bytes = values.size() * sizeof(T);
    const OwnedTensor tensor(tf.AllocateOutput(context, index, type, shape, rank, bytes, status),
                             tf.DeleteTensor);
    check_status(status);
    if (bytes > 0) std::memcpy(tf.TensorData(tensor.get()), values.data(), bytes);
  }

  std::string digest_;
  Options options_;
};

void* create_kernel(Construction* construction) {
  TokenizeKernel* kernel = nullptr;
  guarded([&](Status* status) { kernel = new TokenizeKernel(construction, status); },
          [&](Status* status) { tf.OpKernelConstruction_Failure(construction, status); });
  return kernel;
}

void run_kernel(void* kernel, Context* context) {
  guarded([&](Status* status) { static_cast<TokenizeKernel*>(kernel)->compute(context, status); },
          [&](Status* status) { tf.OpKernelContext_Failure(context, status); });
}

void delete_kernel(void* kernel) { delete static_cast<TokenizeKernel*>(kernel); }

// Exported graphs store this signature. An attribute added later needs a default.
void register_op(Status* status) {
  OpBuilder* op = tf.NewOpDefinitionBuilder("TfppTokenize");
  for (const char* input : {"texts: string", "tokenizer: uint8"}) {
    tf.OpDefinitionBuilderAddInput(op, input);
  }
  for (const char* output :
       {"ids: int32", "row_splits: int64", "offsets: int32", "word_ids: int32"}) {
    tf.OpDefinitionBuilderAddOutput(op, output);
  }
  for (const char* attribute : {"digest: string", "parse_special: bool = false", "limit: int = -1",
                                "with_offsets: bool = false"}) {
    tf.OpDefinitionBuilderAddAttr(op, attribute);
  }
  tf.OpDefinitionBuilderSetShapeInferenceFunction(op, tf.ShapeInferenceContextSetUnknownShape);
  tf.RegisterOpDefinition(op, status);
  check_status(status);
  tf.RegisterKernelBuilder(
      "TfppTokenize",
      tf.NewKernelBuilder("TfppTokenize", "CPU", create_kernel, run_kernel, delete_kernel), status);
  check_status(status);
}

// tf.load_op_library sees only the ops that are registered while the library loads.
const struct Registration {
  Registration() {
    if (tf.missing()) {
      std::fprintf(stderr, "tfpp: this TensorFlow lacks %s.\n", tf.missing());
      return;
    }
    guarded(register_op,
            [](Status* status) { std::fprintf(stderr, "tfpp: %s\n", tf.Message(status)); });
  }
} registration;

}  // namespace
}  // namespace tfpp

// Python calls this when it drops the last reference to a tokenizer.
extern "C" __attribute__((visibility("default"))) void tfpp_forget(const char* digest) {
  tfpp::SharedTokenizer::forget(digest);
}
