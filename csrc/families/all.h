// The families that the kernels are built for.
#pragma once

#include "families/dropins.h"
#include "families/exponential.h"
#include "families/gamma.h"
#include "families/given.h"
#include "families/laplace.h"
#include "families/negative_binomial.h"
#include "families/normal.h"
#include "families/poisson.h"
#include "families/student_t.h"
#include "families/von_mises.h"

namespace fusednll {

template <class... Members>
struct FamilyList {
  template <class Visitor>
  static void for_each(Visitor visitor) {
    (visitor(Members{}), ...);
  }

  template <class Visitor>
  static void visit(int index, Visitor visitor) {
    for_each([&](auto family) {
      if (index-- == 0) visitor(family);
    });
  }
};

using Families = FamilyList<Given, PoissonLogInput, PoissonRateInput, ClampedGaussian, Poisson, Normal<1>,
                            Normal<2>, Laplace, Exponential, Gamma, VonMises, StudentT, NegativeBinomial>;

}  // namespace fusednll
