// The model's equations, for a group of sentences that go through a search together.
//
// The nodes of all the group's trees are evaluated in waves, so that each product has many rows. Whatever several
// nodes share is computed once: a label's projections, a state's projections, and equal fraternal states.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <unordered_map>

#include "weights.h"

namespace drnn {

constexpr float kForbidden = -1e9f;  // the logit of an impossible outcome, as in `nn.arrays`
constexpr int kTileNodes = 96;       // the most nodes whose logits exist at once

struct Cancelled {};

// One sentence of a request.
struct Sentence {
  int64_t index;
  int64_t first_token;
  int length;
};

// A sentence with what the decoder needs of its encoding.
struct Memory : Sentence {
  const int32_t* copy_labels = nullptr;
  float* states = nullptr;  // [length, padded(memory_size)]
  float* summary = nullptr;
  float* keys = nullptr;  // [length, width]
  const float** state_rows = nullptr;
  const float** value_rows = nullptr;
  const float** lexicon_rows = nullptr;
};

// The state of a stack of cells, with those of its projections that have been needed.
struct State {
  float* values;  // for each layer, the output and then an LSTM's memory
  float* predictive = nullptr;
  float* recurrent = nullptr;  // for each layer
  bool has_recurrent = false;
  float* context = nullptr;  // of a fraternal state, for the ancestral cell
};

// What a labelled node passes on to its first child and its next sibling.
struct Input {
  int label;
  int choice;
  const float* source = nullptr;  // the state of the words that the label came from, or null for zeros
  const float* anchor = nullptr;
  const float* projections[kEdges] = {};
};

// A node that waits for its label.
struct Node {
  const Memory* memory;
  State* ancestral;
  State* fraternal;       // null for zeros
  const Input* parent;    // null at a root
  const Input* previous;  // null at a first child
};

using Scores = std::array<float, kChoices>;

// The distribution of one node's label and bits. From `model.labels` upward, a label is a position to copy from.
struct Outcomes {
  const Model& model;
  const float* output;
  bool is_root;
  int labels;                    // with the positions
  const float* bound = nullptr;  // For each label, no outcome scores more. If it comes first, this is its own score.
  const float* given_choice[kChoices] = {};  // if the bits come first, the log-probability of each label
  Scores of_bits = {};                       // and that of each choice

  // Returns the log-probability of a label together with each choice of bits.
  Scores scores(int label) const;
  Scores bit_scores(int row) const;
};

class Decoder {
 public:
  Decoder(const Model& model, const Request& request, const std::atomic<bool>& is_cancelled);

  // Forgets the last group, encodes these sentences, and returns their roots. The longest come first, and none is
  // empty.
  std::vector<Node> start(const Sentence* sentences, size_t count);

  // Returns the node across one edge of a node that has been evaluated, and has taken this label and choice.
  Node successor(const Node& node, int label, int choice, int edge);

  // Calls `visit(index, outcomes)` for each node in turn.
  using Visitor = std::function<void(size_t, const Outcomes&)>;
  void evaluate(const std::vector<const Node*>& nodes, const Visitor& visit);

  void stop_if_cancelled() const {
    if (is_cancelled_.load(std::memory_order_relaxed)) throw Cancelled();
  }

  // Returns whether a node's successors depend on its bits.
  bool reads_bits() const { return config_.bit_context; }

  // Returns memory that lasts as long as the group.
  Arena& arena() { return kept_; }

 private:
  // One step of a cell. A null state is zeros.
  struct Step {
    State* from;
    State* to;
    const float* projection = nullptr;  // of the first layer's input
    Input* input = nullptr;             // In the decoder, the projection is made from these two.
    State* context = nullptr;
  };

  // What a node has on its way from its states to its logits.
  struct Features {
    float* output = nullptr;
    float* log_weights = nullptr;  // of attention
    float* weights = nullptr;
    float log_total = 0;  // A position's attention score is its log weight plus this.
    float* logits = nullptr;
  };

  using Key = std::pair<const void*, uintptr_t>;
  struct Hash {
    size_t operator()(const Key& key) const { return reinterpret_cast<uintptr_t>(key.first) * 31 + key.second; }
  };

  void multiply(const Matrix& matrix);
  float* queue_product(const float* input, const float* addend, int width, Arena& arena);
  const float* queue_entry(const Table& table, int entry);
  float softmax(float* logits, int count, float* probabilities) const;
  State* new_state(const Cell& cell);
  const float* output_of(const Cell& cell, const State& state) const;
  void step(const Cell& cell, std::vector<Step>& steps);

  void encode(int direction);
  void add_tags();
  void prepare_attention();

  Input* input_of(const Memory& memory, int label, int choice);
  const float* anchor_of(const Memory& memory, int label);
  void advance(int edge);
  void attend(const Node& node, Features& features);
  void add_anchor_bias(const Node& node, const float* predictive, float* scores) const;
  void compute_logits(const Node* const* nodes, int count, Features* features);
  Outcomes outcomes_of(const Node& node, const Features& features);
  void normalise_labels(const Memory& memory, const Features& features, float* logits);

  const Model& model_;
  const Config& config_;
  const Kernels& kernels_;
  const Request& request_;
  const std::atomic<bool>& is_cancelled_;

  Arena kept_;     // for one group
  Arena scratch_;  // for one step or one tile
  std::vector<Memory> memories_;
  std::vector<Row> rows_;            // of the next product
  std::vector<Step> steps_[kEdges];  // to the nodes that have not been evaluated yet
  std::vector<State*> new_states_;
  std::vector<Input*> new_inputs_;
  std::vector<float> probabilities_, shifted_;  // of one node
  std::unordered_map<Key, Input*, Hash> inputs_;
  std::unordered_map<Key, State*, Hash> fraternal_states_;
};

}  // namespace drnn
