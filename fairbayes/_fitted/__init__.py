"""What a fit is made of, and all that it gives without outcomes of new rows."""
