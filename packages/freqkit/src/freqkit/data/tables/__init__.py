"""Reading Arrow tables, which the parquet and Hub layouts share. These modules import `datasets`."""
