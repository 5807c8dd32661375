// Makes a TensorFlow op of a C++ class, and hides the C API from it. An op is a class
//
//   struct Kernel {
//     explicit Kernel(const Attributes& attributes);
//     void compute(const OpCall& call) const;  // on several threads at once
//   };
//
// and, in a .cc file here, a constant Registration<Kernel>. Either function may throw Error. Output
// shapes are unknown to the graph until Python sets them.
#pragma once

#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "tensorflow/c_api.h"

namespace tfpp {
namespace c_api {

using OwnedTensor = std::unique_ptr<Tensor, void (*)(Tensor*)>;

// TensorFlow has put the cause into the status.
struct StatusFailure {};

inline void check(const Status* status) {
  if (tf.GetCode(status) != kOk) throw StatusFailure();
}

// Runs `body(status)`, and hands any failure to `report(status)`; no exception reaches TensorFlow.
template <typename Body, typename Report>
void run_guarded(Body body, Report report) {
  const std::unique_ptr<Status, void (*)(Status*)> status(tf.NewStatus(), tf.DeleteStatus);
  try {
    return body(status.get());
  } catch (const StatusFailure&) {
  } catch (const Error& error) {
    tf.SetStatus(status.get(), kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    tf.SetStatus(status.get(), kResourceExhausted, "tfpp: out of memory.");
  } catch (const std::exception& error) {
    tf.SetStatus(status.get(), kInternal, error.what());
  }
  report(status.get());
}

constexpr DataType type_of(const float*) { return kFloat; }
constexpr DataType type_of(const int32_t*) { return kInt32; }
constexpr DataType type_of(const uint8_t*) { return kUint8; }
constexpr DataType type_of(const int64_t*) { return kInt64; }
constexpr DataType type_of(const bool*) { return kBool; }

}  // namespace c_api

class Attributes {
 public:
  Attributes(c_api::Construction* construction, c_api::Status* status)
      : construction_(construction), status_(status) {}

  bool flag(const char* name) const {
    return get(c_api::tf.OpKernelConstruction_GetAttrBool, name);
  }
  int64_t integer(const char* name) const {
    return get(c_api::tf.OpKernelConstruction_GetAttrInt64, name);
  }
  float real(const char* name) const {
    return get(c_api::tf.OpKernelConstruction_GetAttrFloat, name);
  }

  std::string text(const char* name) const {
    int32_t list_size = 0, size = 0;
    c_api::tf.OpKernelConstruction_GetAttrSize(construction_, name, &list_size, &size, status_);
    c_api::check(status_);
    std::string value(size, '\0');
    c_api::tf.OpKernelConstruction_GetAttrString(construction_, name, value.data(), size, status_);
    c_api::check(status_);
    return value;
  }

 private:
  template <typename T>
  T get(void (*getter)(c_api::Construction*, const char*, T*, c_api::Status*),
        const char* name) const {
    T value = {};
    getter(construction_, name, &value, status_);
    c_api::check(status_);
    return value;
  }

  c_api::Construction* construction_;
  c_api::Status* status_;
};

// An input, in row-major order. T must be the type that the op declares.
template <typename T>
class Input {
 public:
  explicit Input(c_api::OwnedTensor tensor)
      : tensor_(std::move(tensor)),
        data_(static_cast<const T*>(c_api::tf.TensorData(tensor_.get()))),
        size_(c_api::tf.TensorElementCount(tensor_.get())) {}

  const T* data() const { return data_; }
  size_t size() const { return size_; }
  const T& operator[](size_t index) const { return data_[index]; }
  int rank() const { return c_api::tf.NumDims(tensor_.get()); }
  int64_t dimension(int axis) const { return c_api::tf.Dim(tensor_.get(), axis); }

 private:
  c_api::OwnedTensor tensor_;
  const T* data_;
  size_t size_;
};

class OpCall {
 public:
  OpCall(c_api::Context* context, c_api::Status* status) : context_(context), status_(status) {}

  template <typename T>
  Input<T> input(int index) const {
    c_api::Tensor* tensor = nullptr;
    c_api::tf.GetInput(context_, index, &tensor, status_);
    c_api::OwnedTensor owned(tensor, c_api::tf.DeleteTensor);
    c_api::check(status_);
    return Input<T>(std::move(owned));
  }

  // An input of strings, which TensorFlow keeps until the call ends.
  std::vector<std::string_view> texts(int index) const {
    const auto strings = input<c_api::TString>(index);
    std::vector<std::string_view> views(strings.size());
    for (size_t place = 0; place < views.size(); ++place) {
      const c_api::TString* const text = &strings[place];
      views[place] = {c_api::tf.StringGetDataPointer(text), c_api::tf.StringGetSize(text)};
    }
    return views;
  }

  // Returns uninitialized memory that TensorFlow owns; perhaps null, if it is empty.
  template <typename T>
  T* output(int index, std::initializer_list<int64_t> shape) const {
    size_t bytes = sizeof(T);
    for (const int64_t size : shape) bytes *= size;
    const c_api::OwnedTensor tensor(
        c_api::tf.AllocateOutput(context_, index, c_api::type_of(static_cast<T*>(nullptr)),
                                 shape.begin(), shape.size(), bytes, status_),
        c_api::tf.DeleteTensor);
    c_api::check(status_);
    return static_cast<T*>(c_api::tf.TensorData(tensor.get()));
  }

 private:
  c_api::Context* context_;
  c_api::Status* status_;
};

// Exported graphs store an op's signature, so an attribute added later needs a default.
// tf.load_op_library sees only the ops that are registered while the library loads.
template <typename Kernel>
class Registration {
 public:
  using Specs = std::initializer_list<const char*>;

  Registration(const char* name, Specs inputs, Specs outputs, Specs attributes) {
    using namespace c_api;
    if (tf.missing()) {
      std::fprintf(stderr, "tfpp: this TensorFlow lacks %s.\n", tf.missing());
      return;
    }
    const auto add = [&](Status* status) {
      OpBuilder* op = tf.NewOpDefinitionBuilder(name);
      for (const char* spec : inputs) tf.OpDefinitionBuilderAddInput(op, spec);
      for (const char* spec : outputs) tf.OpDefinitionBuilderAddOutput(op, spec);
      for (const char* spec : attributes) tf.OpDefinitionBuilderAddAttr(op, spec);
      tf.OpDefinitionBuilderSetShapeInferenceFunction(op, tf.ShapeInferenceContextSetUnknownShape);
      tf.RegisterOpDefinition(op, status);
      check(status);
      tf.RegisterKernelBuilder(name, tf.NewKernelBuilder(name, "CPU", create, run, destroy),
                               status);
      check(status);
    };
    run_guarded(add,
                [](Status* status) { std::fprintf(stderr, "tfpp: %s\n", tf.Message(status)); });
  }

 private:
  static void* create(c_api::Construction* construction) {
    using namespace c_api;
    Kernel* kernel = nullptr;
    run_guarded([&](Status* status) { kernel = new Kernel(Attributes(construction, status)); },
                [&](Status* status) { tf.OpKernelConstruction_Failure(construction, status); });
    return kernel;
  }

  static void run(void* kernel, c_api::Context* context) {
    using namespace c_api;
    run_guarded(
        [&](Status* status) { static_cast<Kernel*>(kernel)->compute(OpCall(context, status)); },
        [&](Status* status) { tf.OpKernelContext_Failure(context, status); });
  }

  static void destroy(void* kernel) { delete static_cast<Kernel*>(kernel); }
};

}  // namespace tfpp
