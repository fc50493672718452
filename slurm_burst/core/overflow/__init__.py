"""Overflow: brings nodes up for jobs that wait in the site's partitions, and then lets them use the queue."""
