// Written by tools/write_headers.py from fusednll/programs/stages. Edit that, not this.
//
// The arithmetic between a program's families. Each module here becomes a header in csrc/stages.
#pragma once

#include "core/family_list.h"
#include "stages/chain_rule.h"
#include "stages/rows.h"
#include "stages/wrappers.h"

namespace fusednll {

using Stages =
    FamilyList<stages::added, stages::added_once, stages::both_chained, stages::bound_gradients,
               stages::censoring, stages::chained, stages::chosen_index, stages::class_gradient,
               stages::class_loss, stages::exponentiated, stages::finite_peak, stages::impossible_unless,
               stages::log_joint, stages::log_of_total, stages::log_softmax, stages::mixture_loss,
               stages::once, stages::past_hurdle, stages::past_hurdle_or_bound, stages::per_total,
               stages::profile_totals, stages::rate_shift, stages::responsibilities, stages::room_for_class,
               stages::shifted_rate, stages::softmax_gradient, stages::standardised, stages::turned_side>;

}  // namespace fusednll
