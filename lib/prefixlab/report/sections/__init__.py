"""The computed parts of each chapter: functions from a Study to the Html that its notebook displays."""
