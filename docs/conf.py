"""Sphinx settings. The source folder is the repository's root, so that the tutorials and the README are pages too."""

import ce_design

project = 'ce_design'
release = ce_design.__version__

root_doc = 'docs/index'
include_patterns = ['README.md', 'CHANGELOG.md', 'docs/**.md', 'tutorials/*.ipynb']
extensions = ['myst_nb', 'sphinx.ext.autodoc', 'sphinx.ext.napoleon', 'sphinx.ext.viewcode', 'sphinxarg.ext']

myst_heading_anchors = 3
# The notebooks keep their outputs, and the tests run them.
nb_execution_mode = 'off'

autodoc_default_options = {'members': True, 'show-inheritance': True}
autodoc_member_order = 'bysource'
autodoc_preserve_defaults = True
# Spelled-out unions of array types would bury the signatures. The docstrings say what each argument takes.
autodoc_typehints = 'none'
# Attributes then read like parameters, and their names are not taken for links.
napoleon_custom_sections = [('Attributes', 'params_style')]
default_role = 'literal'

html_theme = 'sphinx_rtd_theme'
html_show_copyright = False
