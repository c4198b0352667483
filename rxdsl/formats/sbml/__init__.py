"""SBML, through python-libsbml."""
