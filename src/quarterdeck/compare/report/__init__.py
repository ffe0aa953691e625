"""An analysis as people and programs read it: terminal, web page, rows and JUnit XML."""
