"""The computed parts of each chapter: functions from a Study to the HTML that its notebook displays."""
