"""What people read: tables, plots and progress bars."""
