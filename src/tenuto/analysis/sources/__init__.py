"""Read results from run directories, studies, and other tools' curves."""
