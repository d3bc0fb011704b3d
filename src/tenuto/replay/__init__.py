"""One replay of single executed steps, from which every method cuts its windows."""
