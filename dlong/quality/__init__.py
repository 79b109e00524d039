"""Quality control of genotypes, in which ancestry does not count as error."""
