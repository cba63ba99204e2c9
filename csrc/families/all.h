// Written by tools/write_headers.py from fusednll/families. Edit that, not this.
//
// The families that have kernels. Each module here declares one, or a few forms of one.
#pragma once

#include "core/family_list.h"
#include "families/affine.h"
#include "families/censored.h"
#include "families/class_index.h"
#include "families/exponential.h"
#include "families/gamma.h"
#include "families/gaussian_nll.h"
#include "families/given.h"
#include "families/laplace.h"
#include "families/negative_binomial.h"
#include "families/normal_std.h"
#include "families/normal_var.h"
#include "families/poisson.h"
#include "families/poisson_nll_log_input.h"
#include "families/poisson_nll_rate_input.h"
#include "families/profile.h"
#include "families/profile_total.h"
#include "families/student_t.h"
#include "families/von_mises.h"
#include "families/zero_inflated.h"

namespace fusednll {

using Families =
    FamilyList<families::affine, families::censored, families::class_index, families::exponential,
               families::gamma, families::gaussian_nll, families::given, families::laplace,
               families::negative_binomial, families::normal_std, families::normal_var, families::poisson,
               families::poisson_nll_log_input, families::poisson_nll_rate_input, families::profile,
               families::profile_total, families::student_t, families::von_mises, families::zero_inflated>;

}  // namespace fusednll
