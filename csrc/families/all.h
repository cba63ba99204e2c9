// Written by tools/write_headers.py from fusednll/families. Edit that, not this.
//
// The families that have kernels. Each module here declares one, or a few forms of one.
#pragma once

#include "core/family_list.h"
#include "families/affine.h"
#include "families/bernoulli.h"
#include "families/bernoulli_probs.h"
#include "families/beta.h"
#include "families/censored.h"
#include "families/class_index.h"
#include "families/exponential.h"
#include "families/exponential_tail.h"
#include "families/gamma.h"
#include "families/gaussian_nll.h"
#include "families/given.h"
#include "families/laplace.h"
#include "families/laplace_tail.h"
#include "families/log_normal.h"
#include "families/log_normal_tail.h"
#include "families/negative_binomial.h"
#include "families/normal_std.h"
#include "families/normal_std_tail.h"
#include "families/normal_var.h"
#include "families/normal_var_tail.h"
#include "families/poisson.h"
#include "families/poisson_nll_log_input.h"
#include "families/poisson_nll_rate_input.h"
#include "families/profile.h"
#include "families/profile_total.h"
#include "families/student_t.h"
#include "families/von_mises.h"
#include "families/weibull.h"
#include "families/weibull_tail.h"
#include "families/zero_inflated.h"

namespace fusednll {

using Families = FamilyList<
    families::affine, families::bernoulli, families::bernoulli_probs, families::beta, families::censored,
    families::class_index, families::exponential, families::exponential_tail, families::gamma,
    families::gaussian_nll, families::given, families::laplace, families::laplace_tail, families::log_normal,
    families::log_normal_tail, families::negative_binomial, families::normal_std, families::normal_std_tail,
    families::normal_var, families::normal_var_tail, families::poisson, families::poisson_nll_log_input,
    families::poisson_nll_rate_input, families::profile, families::profile_total, families::student_t,
    families::von_mises, families::weibull, families::weibull_tail, families::zero_inflated>;

}  // namespace fusednll
