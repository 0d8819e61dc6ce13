"""`acoll.join`, for loops whose length differs from rank to rank."""
