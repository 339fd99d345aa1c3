// Greedy and beam search. They follow `nn.decoder.search`, which defines their results.
#pragma once

#include "grammar.h"
#include "model.h"

namespace drnn {

constexpr int kFewestCandidates = 5;  // A narrow beam must still see a label that is less likely but has surer bits.

struct FoundNode {
  int32_t label;
  int32_t parent;
};

// Finds the trees of a group of sentences. It writes their sizes and scores into the request, and their nodes into
// `nodes[sentence.index]`. The grammar may be null.
void search_group(Decoder& decoder, const Request& request, const Grammar* grammar, const Sentence* sentences,
                  size_t count, std::vector<FoundNode>* nodes);

}  // namespace drnn
