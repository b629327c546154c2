"""Designing the occupations of cells that are too large to enumerate."""

from ce_design.design.generation.annealer import BatchAnnealer, Budget

__all__ = ['BatchAnnealer', 'Budget']
