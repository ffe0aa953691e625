"""How time, memory and storage grow with the size of the job."""
