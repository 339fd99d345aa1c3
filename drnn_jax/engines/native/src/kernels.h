// The arithmetic of the engine, as a table of functions for each instruction set.
//
// Every `width` is a multiple of kBlock, so no kernel has a scalar tail. Each row's result depends on that row alone,
// down to its rounding, which is why a sentence's trees do not depend on its batch.
#pragma once

#include <cstddef>

namespace drnn {

constexpr int kBlock = 16;

constexpr int padded(int size) { return (size + kBlock - 1) / kBlock * kBlock; }

// Weights as [outputs / kBlock, inputs, kBlock], so that a product reads each block of columns in order.
struct Matrix {
  const float* values = nullptr;
  int inputs = 0;
  int outputs = 0;  // a multiple of kBlock

  size_t index(int input, int output) const {
    return (size_t(output / kBlock) * inputs + input) * kBlock + output % kBlock;
  }
};

// One row of a product: output = addend + input × matrix. Rows may lie anywhere, so nothing is gathered or padded.
struct Row {
  const float* input;
  const float* addend;  // may be the output
  float* output;
};

// Steps a cell, given the projections of its input and of its previous output. A state is the output, and then an
// LSTM's memory. The new state may be the old one.
using CellKernel = void(const float* from_input, const float* from_output, const float* old, float* state, int width);

struct Kernels {
  const char* name;
  void (*multiply)(const Matrix& matrix, const Row* rows, int count);
  CellKernel* lstm;
  CellKernel* gru;
  void (*add)(const float* first, const float* second, float* output, int width);
  void (*tanh_of_sum)(const float* first, const float* second, float* output, int width);
  // Writes the product of `query` with each of `count` rows that lie end to end.
  void (*dots)(const float* query, const float* rows, int count, float* output, int width);
  void (*weighted_sum)(const float* weights, const float* const* rows, int count, const float* addend, float* output,
                       int width);
  // Turns `count` logits into log-probabilities, writes the probabilities, and returns the log of the normaliser.
  // Both arrays have room for `padded(count)` values.
  float (*softmax)(float* logits, int count, float* probabilities);
  // Returns the index of the first largest of `count` values. It may read `padded(count)` of them.
  int (*argmax)(const float* values, int count);
};

// Returns the kernels of an instruction set that this processor has, fastest first, or null after the last.
const Kernels* supported_kernels(int index);

}  // namespace drnn
