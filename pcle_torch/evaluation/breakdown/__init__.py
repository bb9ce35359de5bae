"""An evaluation's figures by recording, lesion and patient, and by kept columns."""
