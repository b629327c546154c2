"""How far a structure may relax and still count as an arrangement of the lattice."""

from dataclasses import dataclass, fields
from typing import NamedTuple

from ce_design._support.checks import check_positive

# Past these, nearly any cell fits the lattice somehow, and a mapping says nothing.
WIDEST_LIMITS = {
    'displacement': 1.0,
    'rms_displacement': 0.5,
    'reconstruction': 1.0,
    'separation': 2.0,
    'strain': 0.4,
    'dilation': 0.5,
}


@dataclass(frozen=True, kw_only=True)
class MappingLimits:
    """How far a structure may relax before it is refused.

    Displacements are shares of each site's *spacing*: the distance to the nearest site that takes the same element.
    In a perovskite that is 2.7 Å for oxygen and 3.8 Å for calcium, although the Ti–O bond has 1.9 Å.

    Parameters
    ----------
    displacement
        The largest displacement of any atom, as a share of its site's spacing. An adsorbate that leaves a hollow of
        a close-packed surface for a bridge moves by 0.29.
    rms_displacement
        The root mean square of those shares.
    reconstruction
        The RMS displacement of a structure in which a bond has broken (grown by a quarter), as a share of that bond's
        length. Tilts keep their bonds, so they may go further than a network that has reconstructed.
    separation
        The largest relative growth of the distance between two neighbours on a sublattice, with the cell's change of
        scale taken out. A stacking fault of fcc stretches some by 0.41. The second neighbours of most atoms of bcc
        may part by 0.45 times as much, which keeps out hcp and ω.
    strain
        The logarithmic change of the cell's shape along any direction. From fcc to bcc it is 0.23.
    dilation
        The logarithmic change of the cell's scale, from the parent's lattice parameter.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Cu', 'fcc', a=3.6), [3.0], ['Cu', 'Zn'])
    >>> bcc = bulk('Cu', 'bcc', a=2.87)
    >>> len(cd.map_to_lattice(cs, [bcc], limits=cd.MappingLimits(strain=0.25)))
    1
    """

    displacement: float = 0.28
    rms_displacement: float = 0.2
    reconstruction: float = 0.17
    separation: float = 0.4
    strain: float = 0.17
    dilation: float = 0.23

    def __post_init__(self) -> None:
        for field in fields(self):
            value = check_positive(getattr(self, field.name), f'The limit {field.name}')
            widest = WIDEST_LIMITS[field.name]
            if value > widest:
                raise ValueError(
                    f'The limit {field.name} is {value:g}; give a share of at most {widest:g}, such as {field.default}.'
                )
            object.__setattr__(self, field.name, value)


class Relaxation(NamedTuple):
    """How far a structure lies from the ideal one.

    Attributes
    ----------
    max_displacement, rms_displacement
        The atoms' distances from their sites in Å, with the cell's strain taken out.
    strain
        The largest logarithmic change of shape along any direction.
    dilation
        The logarithmic change of scale; positive for a structure that is larger than the parent.
    """

    max_displacement: float = 0.0
    rms_displacement: float = 0.0
    strain: float = 0.0
    dilation: float = 0.0


def check_limits(limits: MappingLimits | None) -> MappingLimits:
    """Return the user's limits, or the default ones."""
    if limits is None:
        return MappingLimits()
    if not isinstance(limits, MappingLimits):
        raise TypeError(f'`limits` is a {type(limits).__name__}; give one such as MappingLimits(strain=0.2).')
    return limits
