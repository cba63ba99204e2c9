"""What makes each wrapper a whole distribution: its law, from its base's."""

from fusednll.distributions.predictive import Predictive


class ZeroInflatedLaw(Predictive):
    pass


class AffineLaw(Predictive):
    pass


class CensoredLaw(Predictive):
    pass


class MixtureLaw(Predictive):
    pass


class PoissonMultinomialLaw(Predictive):
    pass
