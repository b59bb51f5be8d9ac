from freq_translation.cli import main

if __name__ == "__main__":
    main()
