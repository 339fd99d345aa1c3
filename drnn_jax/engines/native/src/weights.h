// A model's parameters, checked and laid out for the kernels. Every row is padded with zeros to a multiple of kBlock.
#pragma once

#include <stdexcept>
#include <vector>

#include "arena.h"
#include "interface.h"
#include "kernels.h"

namespace drnn {

// Bad input. The message gives the cause and the remedy.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr int kMostItems = 1 << 24;  // in a vocabulary, a sentence, a tree or a beam, so that an int holds any sum

enum Edge { kChild, kSibling };
constexpr int kEdges = 2;

// A node's choice is a setting of its two bits, in the order of `Topology.choices`.
constexpr int kChoices = 4;
constexpr bool has_edge(int choice, int edge) { return choice & (edge == kChild ? 2 : 1); }

// Saved models depend on these, which are those of `nn.decoder`.
constexpr int kUnknown = 0;
constexpr int kSpanLengths = 16;
constexpr int kAnchorReach = 2;
constexpr int kAnchorPlaces = 2 * kAnchorReach + 2;

// Rows of equal width that lie end to end.
struct Rows {
  const float* values = nullptr;
  int width = 0;

  const float* operator[](size_t row) const { return values + row * width; }
};

struct Dense {
  Matrix kernel;
  const float* bias = nullptr;
};

// A dense layer on the vectors of a vocabulary. Its results for the first entries, the commonest, are made at loading.
struct Table {
  Rows vectors;
  Dense dense;
  Rows results;
  int ready = 0;
};

// A stack of LSTMs or GRUs. The first layer's input is cut into its parts, each with its own weights.
struct Cell {
  CellKernel* kernel = nullptr;
  int width = 0;
  int gates = 0;                  // the width of a projection
  Table table;                    // of a word or a label, with the bias
  Matrix from_further;            // of the encoder's other inputs, or of the state that a label came from
  Rows from_bits;                 // the projection of each choice's vector
  Matrix from_context;            // of a parent's fraternal state
  std::vector<Dense> from_below;  // of each layer's output but the last's
  std::vector<Matrix> recurrent;
  Matrix to_predictive;  // this cell's half of equation 3
};

struct Model {
  Model(const Config& config, const Parameter* parameters, int64_t count, const Kernels& kernels);

  const Config config;
  const Kernels& kernels;
  int labels = 0;
  int width = 0;          // of the decoder's states, padded
  int memory_size = 0;    // of the encoder's states, not padded
  double operations = 0;  // the entries of all the matrices, which no token and no node exceeds
  const float* zeros = nullptr;

  std::vector<Cell> encoder;  // one for each direction
  Dense to_tags;
  Matrix from_tags;
  Dense from_summary;  // only if the encoder's width is not the decoder's
  Cell cells[kEdges];  // the ancestral and the fraternal one

  // Attention's query and output matrices are applied to each token once, and not to each node.
  Matrix to_keys;
  Matrix to_values;
  Dense to_output;
  const float* span_lengths = nullptr;
  Table anchor_queries;
  Rows anchor_gates;
  const float* anchor_gate_bias = nullptr;

  Dense to_labels;
  Rows lexicon;           // with its gain
  Matrix lexicon_labels;  // only if the lexicon is factored
  Rows to_pointer;
  float pointer_bias = 0;
  Rows to_bits;       // a row for each edge, and if the label comes first, those for each label
  Rows bit_bias;      // both edges' biases, in a row for each label if that comes first
  Rows label_shifts;  // for each choice, if the bits come first

  Arena storage;
};

bool are_finite(const float* values, size_t count);

}  // namespace drnn
