// Reads a grammar's tables, plain or packed. They may be far larger than a request, so an entry is checked when used.
#pragma once

#include <algorithm>

#include "weights.h"

namespace drnn {

// The flags of `GrammarTables.allowed`, as in `schema.tables`.
constexpr int kMayLack[kEdges] = {1, 4};
constexpr int kMayHave[kEdges] = {2, 8};
constexpr int kCheapest = 16;
constexpr int kAnyBits = 15;

constexpr bool allows(int flags, int choice) {
  return (flags & (has_edge(choice, kChild) ? kMayHave : kMayLack)[kChild]) &&
         (flags & (has_edge(choice, kSibling) ? kMayHave : kMayLack)[kSibling]);
}

// Returns the flags that keep a label only if it begins a smallest completion, and only the edges that it needs.
constexpr int cheapest_only(int flags) {
  const int optional = (flags & (kMayLack[kChild] | kMayLack[kSibling])) << 1;
  return flags & kCheapest ? flags & ~optional : 0;
}

class Grammar {
 public:
  static constexpr int kStart = 1;

  Grammar(const GrammarTables& tables, int labels) : tables_(tables), labels_(labels) {
    check(tables.states > kStart && tables.kinds > 0);
    for (int label = 0; label < labels; ++label)
      last_class_ = std::max(last_class_, uint32_t(tables.label_class[label]));
    for (int kind = 0; kind < tables.kinds; ++kind)
      last_class_ = std::max(last_class_, uint32_t(tables.copy_class[kind]));
    check(last_class_ < tables.entries && last_class_ <= INT32_MAX);
  }

  // One state's rules, for a sentence whose positions have these kinds. Null means that all are of kind 0.
  struct Rules {
    int state;
    int64_t first_entry;
    const int32_t* kinds;
  };

  Rules rules(int state, const int32_t* kinds) const {
    const int64_t first = tables_.row_start ? tables_.row_start[state] : tables_.entries / tables_.states * state;
    check(first >= 0 && first + last_class_ < tables_.entries);
    return {state, first, kinds};
  }

  int flags(const Rules& rules, int label) const {
    const int64_t index = entry(rules, label);
    return is_own(rules, index) ? tables_.allowed[index] : 0;
  }

  // Returns the state across one edge of a node that took this label.
  int successor(const Rules& rules, int label, int edge) const {
    const int64_t index = entry(rules, label);
    if (!is_own(rules, index)) return 0;
    const void* table = edge == kChild ? tables_.child_state : tables_.sibling_state;
    const uint32_t state = tables_.state_bytes == 2 ? static_cast<const uint16_t*>(table)[index]
                                                    : static_cast<const uint32_t*>(table)[index];
    check(state < tables_.states && state <= INT32_MAX);
    return int(state);
  }

  // Returns the fewest nodes that finish a list of siblings, given that a node stands in this state.
  int64_t min_nodes(int state) const { return tables_.min_nodes[state]; }

 private:
  static void check(bool is_sound) {
    if (!is_sound) throw InputError("the grammar's tables are damaged. Compile the grammar again.");
  }

  int64_t entry(const Rules& rules, int label) const {
    if (label < labels_) return rules.first_entry + tables_.label_class[label];
    const int64_t kind = rules.kinds ? rules.kinds[label - labels_] : 0;
    return rules.first_entry + tables_.copy_class[std::clamp<int64_t>(kind, 0, tables_.kinds - 1)];
  }

  // In packed tables, the rows of several states overlap.
  bool is_own(const Rules& rules, int64_t index) const { return !tables_.owner || tables_.owner[index] == rules.state; }

  const GrammarTables& tables_;
  int labels_;
  uint32_t last_class_ = 0;  // A negative class counts as a huge one.
};

}  // namespace drnn
