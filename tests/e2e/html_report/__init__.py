"""Tests of --format=html in each browser. They are a package so that they share its process."""
