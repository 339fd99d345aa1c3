// The engine's C interface. `library.py` declares the same records and functions for ctypes.
//
// A function that can fail returns null, or a message that lasts until its thread's next call. The caller vouches for
// the length of each array, as stated here. The engine checks everything else: sizes, shapes, indices and values.
#pragma once

#include <cstdint>

namespace drnn {

// A tree model's sizes and options. Those without a comment are named as in `TreeModelSpec` and `TreeConfig`.
struct Config {
  int64_t labels, words, tags;
  int64_t state_size, label_size, layers;
  int64_t word_size;   // 0 if the encoder reads no word vectors
  int64_t input_size;  // the width of whatever else the encoder reads at each token
  bool is_encoded;     // Each request brings the encoder's results.
  bool cell_is_gru, encoder_cell_is_gru, bidirectional;
  bool attention, copy, lexicon, label_first, parent_context, spans, bit_context, anchors;
};

// A parameter in row-major order. Its name is its path in Flax's dictionary, joined by slashes.
struct Parameter {
  const char* name;
  const float* values;
  int64_t rows, columns;
};

// The arrays of `GrammarTables`.
struct GrammarTables {
  const uint8_t* allowed;      // [entries], or null if there is no grammar
  const void* child_state;     // [entries], unsigned, of `state_bytes` each
  const void* sibling_state;   // the same
  const int32_t* min_nodes;    // [states]
  const int32_t* label_class;  // [labels]
  const int32_t* copy_class;   // [kinds]
  const int32_t* row_start;    // [states], or null if the tables are plain
  const int32_t* owner;        // [entries], or null if the tables are plain
  int64_t entries, states, kinds, state_bytes;
};

// Some sentences with their tokens end to end, how to search them, and where the results go.
struct Request {
  int64_t sentences, tokens;
  const int32_t* lengths;      // [sentences]
  const int32_t* node_limits;  // [sentences]
  const int32_t* word;         // [tokens]
  const int32_t* copy_labels;  // [tokens]
  const int32_t* kind;         // [tokens], or null if all are of kind 0
  const float* inputs;         // [tokens, input_size], unless the request is encoded
  const float* states;         // [tokens, width of the encoder], if it is
  const float* summary;        // [sentences, width of the encoder], if it is

  int32_t beam, n_best, max_depth;
  float length_reward;
  GrammarTables grammar;
  int32_t threads;  // the most that will work on it

  // These are as in `FoundTrees`. All but the last are [sentences, n_best].
  int32_t* size;
  float* score;
  float* ranking_score;
  bool* cut;
  bool* blocked;
  float* tags;  // [tokens, tags]
};

// How a request is divided, and what it costs if every tree reaches its node limit.
struct Plan {
  int64_t groups;       // A thread takes one group of sentences at a time.
  double thread_bytes;  // the memory that each thread needs
  double result_bytes;
  double operations;  // multiplications, in all
};

struct Model;
class Job;

#pragma GCC visibility push(default)
extern "C" {

// Returns the checksum of the sources that this library was built from.
uint32_t drnn_checksum();

// Returns the name of an instruction set that this processor has, fastest first, or null after the last.
const char* drnn_instruction_set(int32_t index);

// Makes a model, which keeps a copy of the parameters. Any number of jobs may then use it at once.
const char* drnn_load(const Config* config, const Parameter* parameters, int64_t count, int32_t instruction_set,
                      Model** model);
void drnn_free_model(Model* model);

// Checks a request, and says what it costs. The arrays for its results need not exist yet.
const char* drnn_plan(const Model* model, const Request* request, Plan* plan, Job** job);

// Searches groups until none is left. Several threads may call it at once. The model and the request must still exist.
const char* drnn_work(Job* job);

// Makes every call of `drnn_work` return soon, with the results incomplete.
void drnn_cancel(Job* job);

// Writes the nodes of a finished job's trees end to end. Each array has room for the sum of their sizes.
void drnn_collect(const Job* job, int32_t* label, int32_t* parent);
void drnn_free_job(Job* job);
}
#pragma GCC visibility pop

}  // namespace drnn
