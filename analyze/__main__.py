from _ranklens.launch import main

if __name__ == "__main__":
    main()
