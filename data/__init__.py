"""Small simulated inputs, installed as `hybnb.examples`."""
