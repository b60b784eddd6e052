"""Running task code: find and describe tasks, and call their methods inline or in warm children."""
