"""Answers reads of all namespaces with the objects of an entry's member namespaces alone."""
