// The one place that settles the element type of a batch.
#pragma once

#include "plan/image_plan.h"
#include "plan/planner.h"

namespace j2k {

// Sets the plan's type, format and fill. An image that cannot share a type with
// the others gets an error. A fill that the type cannot hold is a
// std::invalid_argument.
void choose_type(
    PlannedBatch& plan, std::span<ImagePlan> images, const Options& options);

// Narrows each of the piece's clips to the range of an integer output.
void saturate(Piece& piece, const Plan& plan);

} // namespace j2k
