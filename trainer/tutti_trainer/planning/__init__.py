"""The one model of a run's memory and time, and the choice of a layout. It needs only the standard library."""
